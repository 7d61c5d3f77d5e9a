# The paper's method, with none of our additions: buy while the residual set can shrink, take the
# confidence from the completions, choose each cutoff on part of calibration and test it once.
# The data and models are those of ptbxl.yaml, so either config can reuse the other's checkpoints.
data:
  class_path: PTBXL
  init_args:
    batch_size: 128
    tuning_share: 0.15
    completion_share: 0.07
reference:
  encoders: {I: blend, limb: blend}
  encoder_width: 32
  embedding_size: 24
  hidden_size: 128
  dropout: 0.2
  source_dropout: 0.4
  learning_rate: 0.006
  weight_decay: 0.1
trainer:
  max_epochs: 28
  check_val_every_n_epoch: 7
reference_trainer:
  check_val_every_n_epoch: 28  # keeps the last, annealed weights
policy:
  name: look_ahead
  confidence: completions
  max_mean_cost: null
  min_answered: null
certification:
  target: label
  scope: pointwise
  test: split
  delta_shares: equal
  shares_from: tuning
  per_unit: null
  bill_delta: null
  confidence_weight: 0
  class_alpha: {}
