"""The statistical tests, and the ways to share δ among them."""
