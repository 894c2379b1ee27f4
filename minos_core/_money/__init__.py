"""What each attempt costs, and the accounts that hold it to a cap."""
