# IEMOCAP: four emotions from text, audio and vision at equal cost.
data:
  class_path: IEMOCAP
  init_args:
    n_classes: 4
    # Of the ten speakers, 4 train, 3 calibrate, and each other role has 1.
    shares: {reference: 4, completion: 1, tuning: 1, calibration: 2, evaluation: 1, unseen: 1}
    batch_size: 64
reference:
  dropout: 0.3
  learning_rate: 0.002
# The paper's policy, target and scope.
policy:
  name: look_ahead
certification:
  target: reference
  scope: pointwise
