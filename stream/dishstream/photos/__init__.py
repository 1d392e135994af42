"""Photo storage, download and decoding."""
