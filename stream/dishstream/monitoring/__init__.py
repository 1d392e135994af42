"""Metrics, history and drift reports."""
