"""The two papers' offline experiments."""
