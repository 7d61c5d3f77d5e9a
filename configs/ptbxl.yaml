# PTB-XL, infarction label: lead I, then the limb leads, then the chest leads.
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
  name: planner
  confidence: direct
  max_mean_cost: 2.4
certification:
  target: label
