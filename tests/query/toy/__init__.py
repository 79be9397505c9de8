"""The least that a new scheduler needs for `show` and `jobs`."""
