"""The demo scenario and its dishes."""
