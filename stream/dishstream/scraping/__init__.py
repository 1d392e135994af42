"""Extraction of dishes and photos from web pages."""
