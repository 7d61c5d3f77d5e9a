"""A user's scikit-learn objects: as plain options, and once fitted."""
