"""Compression of the tensors that autograd saves for the backward pass."""
