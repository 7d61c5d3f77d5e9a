# For `routecert compare`, whose last line is the mean size of the residual set at the start, against K.
policies: [buy_nothing]
policy: {confidence: completions}
certification: {target: reference, scope: pointwise}
