"""compress, decompress, encode and decode: they check their arguments, and choose the CPU or a GPU."""
