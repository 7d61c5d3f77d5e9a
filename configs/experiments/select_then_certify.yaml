# Choose the cutoff that stops buying on one part of calibration, and certify on the rest. The grid is ours.
# Run with --certifiers family=simultaneous family=sequential.
policy:
  name: stop_on_confidence
  confidence: completions
  max_mean_cost: null
  family_cutoffs: [0.99, 0.95, 0.9, 0.8, 0.7, 0.6]
certification: {target: reference, scope: pointwise, family: select, delta_shares: equal, shares_from: tuning}
