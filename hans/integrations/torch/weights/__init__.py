"""Weights that stay compressed inside an ordinary torch model."""
