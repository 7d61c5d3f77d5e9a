# Overlay for any data: the paper's method. It buys while the residual set can shrink, and certifies each
# pattern on its own against the reference model's decision, by one test on a part of calibration.
policy:
  name: look_ahead
  confidence: completions
  max_mean_cost: null
  min_answered: null
certification:
  target: reference
  scope: pointwise
  test: split
  delta_shares: equal
  shares_from: tuning
  per_unit: null
  bill_delta: null
  confidence_weight: 0
