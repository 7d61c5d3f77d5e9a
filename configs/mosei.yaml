# CMU-MOSEI: seven classes of sentiment from text, audio and vision at equal cost.
data:
  class_path: MOSEI
  init_args:
    n_classes: 7
reference:
  dropout: 0.3
  learning_rate: 0.002
# The paper's policy, target and scope.
policy:
  name: look_ahead
certification:
  target: reference
  scope: pointwise
