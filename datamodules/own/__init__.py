"""A user's table or arrays."""
