"""Frames: a tensor's header, and its segments read and written on the pool."""
