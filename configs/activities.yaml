# Daily and Sports Activities (Barshan and Altun, UCI, CC BY 4.0): five body sensors at equal cost.
data:
  class_path: OwnData
  init_args:
    file: activities.h5
    label: activity
    unit: subject
    identical_rows: one_unit
    sources: [{name: torso}, {name: right_arm}, {name: left_arm}, {name: right_leg}, {name: left_leg}]
    # Eight subjects are too few to certify new ones: 3 train, 2 calibrate, and each other role has 1.
    population: these_units
    shares: {reference: 3, completion: 1, tuning: 1, calibration: 1.2, evaluation: 0.8, unseen: 1}
    batch_size: 64
reference:
  encoder_width: 32
  embedding_size: 16
trainer:
  max_epochs: 15
policy:
  name: stop_on_confidence
  confidence: direct
  max_mean_cost: 2.5
