# Cells by the number of missing sources. Lay it over masked.yaml, and run with --certifiers simultaneous.
certification: {test: split, cells: n_missing}
