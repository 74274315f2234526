"""Adapters for other libraries. Each is imported on demand, as it needs that library."""
