"""The text paper's experiment."""
