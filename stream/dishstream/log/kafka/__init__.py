"""The Kafka log backend, consumed through Faust."""
