"""Metrics that compare predictions with labels."""
