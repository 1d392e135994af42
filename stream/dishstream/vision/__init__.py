"""Photo embedding and ingredient prediction."""
