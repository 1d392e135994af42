"""The dishstream processes and the command line."""
