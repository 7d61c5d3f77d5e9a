"""A bundle over HTTP: its verdicts, its monitor, and a page to try it by hand."""
