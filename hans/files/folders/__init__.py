"""A folder becomes a folder: weight files gain the suffix, the rest are copied, and a manifest lists all."""
