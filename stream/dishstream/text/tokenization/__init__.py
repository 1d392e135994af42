"""Unicode folding and tokenization."""
