# Generated, at unit costs: 30% of the cases need a pair, and no single source has any gain on them.
data:
  class_path: Synergy
  init_args:
    pair_mass: 0.3
# The paper's policy, target and scope.
policy:
  name: look_ahead
  budget: 3  # the mandatory context, and two more
certification:
  target: reference
  scope: pointwise
