"""Predictors that track the serving version, corrections and review sampling."""
