"""The photo paper's fine-tuning procedure."""
