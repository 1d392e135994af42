"""Wire formats of events."""
