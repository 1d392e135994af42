"""Routing, access control, request bodies and responses."""
