# The price of a cap on all patterns at once. Lay it over masked.yaml, and run with --certifiers pointwise.
certification: {test: split, scope: simultaneous}
