# Cells by the number of missing sources. Lay it over masked.yaml, and run with --certifiers simultaneous.
certification: {target: reference, scope: pointwise, test: split, cells: n_missing}
