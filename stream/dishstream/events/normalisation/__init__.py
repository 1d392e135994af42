"""The normaliser: converts records and table rows, in any spelling, to dishes and photos."""
