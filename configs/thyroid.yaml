# Thyroid disease (Quinlan and the Garavan Institute, UCI, CC BY 4.0): lab tests at their real prices.
data:
  class_path: OwnData
  init_args:
    file: thyroid.csv
    label: diagnosis
    classes: {1: class 1, 2: class 2, 3: normal}
    identical_rows: one_unit  # 1% of the rows repeat another
    sources:
      - name: history
        cost: 16.00
        columns: [age, sex, on_thyroxine, query_on_thyroxine, on_antithyroid_medication, sick, pregnant,
                  thyroid_surgery, I131_treatment, query_hypothyroid, query_hyperthyroid, lithium, goitre,
                  tumor, hypopituitary, psych]
      - {name: TSH, cost: 22.78}
      - {name: T3, cost: 11.41}
      - {name: TT4, cost: 14.51}
      - {name: T4U, cost: 11.41}
      - {name: FTI, cost: 0, requires: [TT4, T4U]}  # computed from those two
    batch_size: 64
trainer:
  max_epochs: 40
policy:
  # With nothing bought, every completion is normal too, so the residual set would stop at once.
  name: stop_on_confidence
  confidence: direct
  max_mean_cost: 40
certification:
  target: label
  # 92.6% are normal, so always answering "normal" would meet alpha = 0.1.
  class_alpha: {normal: 0.01}
