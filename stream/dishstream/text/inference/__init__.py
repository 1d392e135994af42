"""Scoring, decisions, explanations and JSON output. Imports neither PyTorch nor River."""
