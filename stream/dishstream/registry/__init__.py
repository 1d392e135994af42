"""The model registry and its Redis and SQLite backends."""
