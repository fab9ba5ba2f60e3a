"""The report: a verdict, figures, tables, and the page that holds them."""
