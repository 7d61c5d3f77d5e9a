"""Public data sets, each read from its publisher's files."""
