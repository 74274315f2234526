"""Holds a file that is still being written, compressed, until its layout is known."""
