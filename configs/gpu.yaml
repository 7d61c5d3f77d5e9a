# Overlay: train on one GPU in mixed precision, which suits a V100. Routing stays in fp32.
trainer:
  accelerator: gpu
  precision: 16-mixed
