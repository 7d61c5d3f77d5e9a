# Overlay for any data: plan a small menu of patterns for the certificate, with a model made for each.
# A config that names no policy gets the planner anyway.
policy:
  name: planner
