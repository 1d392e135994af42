"""The implementation of `scripts/bench`. Requires Linux, and is not shipped."""
