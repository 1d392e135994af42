"""Drift detectors for errors, text and photos."""
