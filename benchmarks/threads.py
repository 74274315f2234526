"""The CPU's codec on 1 to 16 threads, beside a copy on as many. Needs no network.

python -m benchmarks.threads [--mebibytes 4 32 512] [--seconds 0.1]
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import hans
from benchmarks.repeated_calls import best_seconds, normal_weights, parse_options, print_head, print_row
from benchmarks.timing import as_bytes, keep_allocator_warm
from hans.core.cpus import available_cpus
from hans.core.pool import run_tasks

THREADS = 1, 2, 4, 8, 16


def copy(x: np.ndarray, out: np.ndarray, threads: int) -> np.ndarray:
    sources, targets = (np.array_split(as_bytes(array), threads) for array in (x, out))
    run_tasks(lambda part, _: np.copyto(targets[part], sources[part]), threads, threads)
    return out


def cases(x: np.ndarray, out: np.ndarray) -> Iterator[tuple[str, Callable[..., object]]]:
    yield "copy", partial(copy, x, out)
    for level in ("fastest", "fast", "small"):
        yield f"compress, {level}", partial(hans.compress, x, level=level)
        yield f"decompress, {level}", partial(hans.decompress, hans.compress(x, level=level), out=out)
    yield "encode", partial(hans.encode, x)
    yield "decode", partial(hans.decode, *hans.encode(x)[1:], out=out)


def main() -> None:
    options = parse_options(__doc__, (4, 32, 512))
    keep_allocator_warm()
    for mebibytes in options.mebibytes:
        x = normal_weights(mebibytes)
        out = np.empty_like(x)
        print_head(f"GB/s on {mebibytes:g} MiB of BF16, with {available_cpus()} CPUs", "threads", *THREADS)
        for name, call in cases(x, out):
            as_bytes(out).fill(0)
            if call(threads=THREADS[-1]) is out and not np.array_equal(as_bytes(out), as_bytes(x)):
                raise AssertionError(f"{name} did not restore the tensor")
            times = [best_seconds(partial(call, threads=count), options.seconds) for count in THREADS]
            print_row(name, *(f"{x.nbytes / seconds / 1e9:.1f}" for seconds in times))


if __name__ == "__main__":
    main()
