"""Files of each format version, which every later release must read. They are never regenerated."""
