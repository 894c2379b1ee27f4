"""Fits a `Calibration` to labels."""
