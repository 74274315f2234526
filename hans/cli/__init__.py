"""The hans command."""
