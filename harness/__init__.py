"""Local servers, fault injection and generated traffic for tests, benchmarks and scripts. Not shipped."""
