"""The codec on an NVIDIA GPU. It is reached through the usual calls, and has no public names of its own."""
