"""W&B runs that show what is on disk."""
