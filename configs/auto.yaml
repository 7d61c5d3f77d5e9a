# Overlay for any data: plan a small menu of patterns for the certificate, with a model made for each.
reference:
  min_steps: 1000
policy:
  name: planner
  confidence: direct
certification:
  per_unit: auto
  delta_shares: by_size
  bill_delta: 0.05
  confidence_weight: 300
