"""Event models, topics and record types."""
