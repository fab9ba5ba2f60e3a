"""The built-in synthetic cohorts."""
