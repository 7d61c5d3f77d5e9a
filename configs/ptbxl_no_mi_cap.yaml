# Overlay on ptbxl: an answer of "no MI" may be wrong at most 5% of the time, at each stage.
certification:
  class_alpha:
    no MI: 0.05
