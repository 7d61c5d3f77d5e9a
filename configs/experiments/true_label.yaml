# The paper's policy and test from a cold start, certified against the true label.
policy: {name: look_ahead, confidence: completions, max_mean_cost: null}
certification: {target: label, scope: pointwise, test: split}
