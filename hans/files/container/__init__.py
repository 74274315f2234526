"""The .hans file: its records and index, the bases that deltas refer to, and its writer and readers."""
