"""The policies of a call, each written once as a flow."""
