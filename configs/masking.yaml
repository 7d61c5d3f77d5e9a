# Overlay: each source is missing at random, and cannot be bought.
data:
  init_args:
    masking: rates
    mask_rates: 0.3
    buy_masked: false
