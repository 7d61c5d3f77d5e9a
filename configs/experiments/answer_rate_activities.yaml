# Lay it over answer_rate.yaml. Five sensors have too many patterns for these cases, so one is missing at most.
data:
  init_args:
    masking: patterns
    mask_patterns:
      torso+right_arm+left_arm+right_leg+left_leg: 1
      right_arm+left_arm+right_leg+left_leg: 1
      torso+left_arm+right_leg+left_leg: 1
      torso+right_arm+right_leg+left_leg: 1
      torso+right_arm+left_arm+left_leg: 1
      torso+right_arm+left_arm+right_leg: 1
