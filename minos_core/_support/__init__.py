"""What every layer needs: checks of settings, extras, fork hooks, the log and the version."""
