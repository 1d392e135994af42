"""The embedded SQLite log backend."""
