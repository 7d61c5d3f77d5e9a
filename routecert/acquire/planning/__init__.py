"""Planning a menu of terminal patterns, and the moves between them, for the certificate that will follow."""
