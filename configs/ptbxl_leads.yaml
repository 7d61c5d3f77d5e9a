# PTB-XL, infarction label: lead I, then the limb leads, then whichever chest leads the planner picks.
# A chest lead is measured against all three limb electrodes. All twelve leads cost 5, as in ptbxl.yaml.
data:
  class_path: PTBXL
  init_args:
    batch_size: 128
    tuning_share: 0.15
    completion_share: 0.07
    stages:
      - {name: I, leads: [I], cost: 1}
      - {name: limb, leads: [II, III, aVR, aVL, aVF], cost: 2}
      - {name: V1, leads: [V1], cost: 0.3333333333333333, requires: [limb]}
      - {name: V2, leads: [V2], cost: 0.3333333333333333, requires: [limb]}
      - {name: V3, leads: [V3], cost: 0.3333333333333333, requires: [limb]}
      - {name: V4, leads: [V4], cost: 0.3333333333333333, requires: [limb]}
      - {name: V5, leads: [V5], cost: 0.3333333333333333, requires: [limb]}
      - {name: V6, leads: [V6], cost: 0.3333333333333333, requires: [limb]}
reference:
  encoders: {I: blend, limb: blend}
  encoder_width: 24
  embedding_size: 24
  hidden_size: 128
  dropout: 0.2
  source_dropout: 0.5
  learning_rate: 0.006
  weight_decay: 0.1
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 10
reference_trainer:
  check_val_every_n_epoch: 30  # keeps the last, annealed weights
policy:
  name: planner
  max_mean_cost: 2.4
