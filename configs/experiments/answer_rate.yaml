# The answer rate by what is missing: each pattern gets an equal share of the cases.
data:
  init_args: {masking: every, buy_masked: false}
policy: {name: buy_nothing, confidence: completions, max_mean_cost: null}
certification: {target: reference, scope: pointwise, test: split}
