# Overlay on ptbxl: the most answers for under 40% of the full cost.
policy:
  max_mean_cost: 1.97
