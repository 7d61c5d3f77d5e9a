"""From columns to cases, for training and in service."""
