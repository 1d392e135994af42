"""Operator actions on a deployment: publish, rollback, rescore, backup and dead-letter replay."""
