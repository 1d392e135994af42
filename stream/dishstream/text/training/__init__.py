"""Incremental training of the linear model and the MLP."""
