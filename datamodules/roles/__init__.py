"""Assigning cases to roles, masking them, and serving them in batches."""
