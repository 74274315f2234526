"""Records of quantised GGUF blocks, split into their fields, and predicted from their original weights."""
