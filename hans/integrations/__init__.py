"""Adapters to other libraries. Each is imported on demand, and needs its library installed."""
