# The price of a cap on all patterns at once. Lay it over masked.yaml, and run with --certifiers pointwise.
certification: {target: reference, scope: simultaneous, test: split, delta_shares: equal, shares_from: tuning}
