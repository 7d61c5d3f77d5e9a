# CMU-MOSEI: sentiment as a number from -3 to 3. An answer is right within 1.
data:
  class_path: MOSEI
  init_args:
    within: 1
