# For `routecert compare`: a cold start at budget two. The paper's summary names the first four.
policies: [look_ahead, greedy, open_loop, replan, random, fixed_order]
budgets: [2]
policy: {confidence: completions}
certification: {target: reference, scope: pointwise, test: split}
