"""Tables and ECG records, read alike for training and for deployment."""
