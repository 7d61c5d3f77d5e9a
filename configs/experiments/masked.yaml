# Per-pattern against pooled certification, with sources missing at random. The mask rate is ours.
# Run with --certifiers pooled global_cutoff.
data:
  init_args: {masking: rates, mask_rates: 0.3, buy_masked: false}
policy: {name: buy_nothing, confidence: completions, max_mean_cost: null}
certification: {target: reference, scope: pointwise, test: split, delta_shares: equal, shares_from: tuning}
