"""Finds the sources and spans of `examples` whose labels contradict the lexicon or the model."""
