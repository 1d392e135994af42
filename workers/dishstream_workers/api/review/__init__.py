"""The review queue and its consumer."""
