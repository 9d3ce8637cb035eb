"""A result as words, a table, a plot and a page."""
