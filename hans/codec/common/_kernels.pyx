"""Holds the table of vector loops that is in use. hans.codec.simd chooses it."""
