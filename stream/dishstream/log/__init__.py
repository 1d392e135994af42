"""The append-only log interface and its backends."""
