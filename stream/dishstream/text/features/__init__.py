"""Hashed features and out-of-vocabulary rates."""
