# For `routecert compare`: look-ahead over pairs against single sources. The budget is ours:
# a case that buys all five sources is resolved whatever the policy.
policies: [look_ahead, greedy]
budgets: [4]
policy: {confidence: completions}
certification: {target: reference, scope: pointwise, test: split}
