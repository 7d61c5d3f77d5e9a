# Overlay: calibration chooses the confidence at which to stop buying, from a family fixed in advance.
policy:
  name: stop_on_confidence
  family_cutoffs: [0.95, 0.9, 0.85, 0.8, 0.7, 0.6]
  max_mean_cost: null
  min_answered: null
certification:
  family: sequential
  test: tuned_start
