"""Process supervision, health probes and logging."""
