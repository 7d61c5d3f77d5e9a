# CUBE, generated: 20 features at unit cost, and 8 classes.
data:
  class_path: Cube
reference:
  encoder_width: 16
  embedding_size: 4
  hidden_size: 128
# The paper's policy, target and scope.
policy:
  name: look_ahead
  budget: 10
certification:
  target: reference
  scope: pointwise
  # Few cases share a pattern of 20 sources, so certify by the number bought.
  cells: n_missing
