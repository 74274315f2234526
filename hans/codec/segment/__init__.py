"""Segments: filters, fills and models, which turn words into streams."""
