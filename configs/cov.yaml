# Overlay: prediction sets with 90% coverage in each pattern. A set of one class is an answer.
certification:
  kind: cov
