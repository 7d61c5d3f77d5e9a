# A W&B sweep for the most answers within the mean cost of configs/ptbxl.yaml:
#
#   wandb sweep configs/sweeps/ptbxl.yaml
#   DATA_DIR=/path/to/ptbxl wandb agent SWEEP_ID
#
# With `--certify=false` a trial routes the tuning role alone, so the sweep never sees calibration or
# evaluation. Certify the winner once, with `routecert certify`.
program: train.py
method: bayes
run_cap: 30
metric:
  name: tuning/answered_fraction
  goal: maximize
parameters:
  reference.learning_rate: {distribution: log_uniform_values, min: 0.001, max: 0.02}
  reference.weight_decay: {distribution: log_uniform_values, min: 0.01, max: 0.3}
  reference.source_dropout: {distribution: uniform, min: 0.2, max: 0.6}
  reference.extra_target_weight: {distribution: uniform, min: 0.0, max: 1.0}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - fit
  - --config=ptbxl
  - --data.data_dir=${envvar:DATA_DIR}
  - --certify=false
  - ${args}
