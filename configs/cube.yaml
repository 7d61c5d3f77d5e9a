# CUBE, generated: 20 features at unit cost, and 8 classes.
data:
  class_path: Cube
reference:
  encoder_width: 16
  embedding_size: 4
  hidden_size: 128
policy:
  budget: 10
certification:
  # Few cases share a pattern of 20 sources, so certify by the number bought.
  cells: n_missing
