# Overlay: certify together the patterns that lack equally many sources. The cap is then per cell.
certification:
  cells: n_missing
