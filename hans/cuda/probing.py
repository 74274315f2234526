"""Takes the operator's probes from buffers that the host cannot read."""

import numpy as np

from hans.codec.hans_encode import probe_positions
from hans.cuda.gpu import Gpu


def probe(gpu: Gpu, address: int, size: int) -> bytes:
    positions = np.array(probe_positions(size), np.int64)
    if not len(positions):
        return b""
    found = gpu.scratch(len(positions))
    gpu.copy_runs(found + np.arange(len(positions)), address + positions, np.ones_like(positions))
    return gpu.download(found, len(positions)).tobytes()
