"""One file per kind of guarantee."""
