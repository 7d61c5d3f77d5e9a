"""Results for people: the terminal, tables, plots and the page."""
