"""Streams: one byte for each value, stored raw, packed, or under rANS or zstd."""
