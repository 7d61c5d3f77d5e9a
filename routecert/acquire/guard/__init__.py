"""Declining inputs unlike any that the models learnt from, alike in calibration and in service."""
