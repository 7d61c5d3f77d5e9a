# The simulated benchmark: five sensors and four classes. `fit` runs it when no config or data set is named.
data:
  class_path: Simulated
policy:
  name: look_ahead
