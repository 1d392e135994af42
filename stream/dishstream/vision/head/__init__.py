"""The kernel ridge head that learns ingredients from embeddings."""
