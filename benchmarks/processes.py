"""Tensor by tensor in new processes: with the default allocator, and how the warm figures vary."""

import argparse
import multiprocessing

from benchmarks import models
from benchmarks.contenders import blosc, frames, levels, memcpy, openzl, zipnn
from benchmarks.timing import Codec, Result, keep_allocator_warm, measure, print_table


def contenders() -> list[Codec]:
    lz4 = [blosc("LZ4", level, shuffle) for shuffle in ("SHUFFLE", "BITSHUFFLE") for level in (1, 9)]
    return [*levels(), *lz4, zipnn(), openzl(), memcpy()]


def first_use(model: str, number: int) -> Result:
    """One round, as a later one would find freed memory."""
    tensors, codec = list(models.load(model).values()), contenders()[number]
    measure([codec], [min(tensors, key=lambda x: abs(x.nbytes - 65536))], 1)  # for what loads on first use
    return measure([codec], tensors, 1)[0]


def warm_ratios(model: str) -> list[float]:
    keep_allocator_warm()
    ours, *peers = measure([frames("fast"), openzl(), zipnn()], list(models.load(model).values()), 3)
    return [
        ratio
        for peer in peers
        for ratio in (ours.encode_gbps / peer.encode_gbps, ours.decode_gbps / peer.decode_gbps)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=models.TUNED, help="a Hub id or a safetensors file")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=10)
    options = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        numbers = range(len(contenders()))
        rounds = [
            [fresh.apply(first_use, (options.model, n)) for n in numbers] for _ in range(options.rounds)
        ]
        for best, *others in zip(*rounds, strict=True):
            best.encode_gbps = max(result.encode_gbps for result in (best, *others))
            best.decode_gbps = max(result.decode_gbps for result in (best, *others))
        print_table(f"{options.model}, default allocator, results kept", rounds[0])
        print("\n`fast`, warm, as a multiple of OpenZL's encode and decode speed, and of ZipNN's")
        for _ in range(options.processes):
            print(*(f"{ratio:.2f}" for ratio in fresh.apply(warm_ratios, (options.model,))), flush=True)


if __name__ == "__main__":
    main()
