"""Infrastructure helpers with no domain logic."""
