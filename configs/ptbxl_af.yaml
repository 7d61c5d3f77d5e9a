# Overlay on ptbxl or ptbxl_leads: atrial fibrillation, at most 5% of answers wrong and 10% of fibrillations missed.
data:
  init_args:
    label: AFIB
policy:
  name: planner
  max_mean_cost: 2.5
certification:
  alpha: 0.05
  miss_cap: {AFIB: 0.1}
