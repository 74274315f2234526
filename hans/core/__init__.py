"""What every operator shares: the tensor view, dtypes, errors, threads and the two-phase call."""
