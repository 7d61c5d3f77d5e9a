# MHEALTH-5: chest accelerometer, ECG, ankle motion, arm motion and magnetometers at equal cost.
data:
  class_path: MHEALTH
  init_args:
    sources: streams
    # Of the ten subjects, 4 train, 3 calibrate, and each other role has 1.
    shares: {reference: 4, completion: 1, tuning: 1, calibration: 2, evaluation: 1, unseen: 1}
    batch_size: 64
reference:
  encoder_width: 32
  embedding_size: 16
trainer:
  max_epochs: 15
# The paper's policy, target and scope.
policy:
  name: look_ahead
certification:
  target: reference
  scope: pointwise
