"""The Confluent wire format on any log: records are converted to JSON as they are read."""
