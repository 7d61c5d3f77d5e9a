# Overlay on ptbxl or ptbxl_leads: at most 10% of the infarction patients may be told "no MI".
policy:
  name: planner
  max_mean_cost: 3
certification:
  miss_cap:
    MI: 0.1
