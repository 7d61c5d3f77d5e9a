"""What only the user can know about a table, and must say before it is certified."""
