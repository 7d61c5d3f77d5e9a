# For `routecert compare`. The reference model's error is one minus this row's accuracy.
policies: [buy_everything]
certification: {target: reference, scope: pointwise}
