"""What every stage uses: buffers, the arena, checksums, histograms, and the table of vector loops."""
