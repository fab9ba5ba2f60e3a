"""The built-in synthetic lung cohort."""
