"""Data sets that need no files, and whose true posterior is known."""
