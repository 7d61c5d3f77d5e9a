# The simulated benchmark: five sensors and four classes. `fit` with no config runs the same.
data:
  class_path: Simulated
