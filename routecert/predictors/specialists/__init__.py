"""Our models for tables: a network for any pattern, and a blend of three for each pattern of a menu."""
