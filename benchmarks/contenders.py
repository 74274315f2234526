"""hans and its peers, each through its public API, on one thread unless named otherwise."""

import filecmp
import shutil
import tempfile
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import zstandard

import hans
from benchmarks.timing import Codec, Result, as_bytes, ram_folder
from hans.codec import LEVELS

FLOATS = ("bfloat16", "float16", "float32")
Bases = Mapping[int, np.ndarray]  # by the id of the tensor that each is the base of


def frames(level: str, threads: int = 1, bases: Bases | None = None) -> Codec:
    name = f"hans {level}" + (f", {threads} threads" if threads > 1 else "") + (", delta" if bases else "")
    base_of = (bases or {}).get
    return Codec(
        name,
        lambda x: hans.compress(x, level=level, threads=threads, base=base_of(id(x))),
        lambda blob, x: hans.decompress(blob, threads=threads, base=base_of(id(x))),
        is_peer=False,
    )


def levels() -> list[Codec]:
    return [frames(level) for level in LEVELS]


def operator(counting: bool) -> Codec:
    return Codec(
        "hans.encode, " + ("counting" if counting else "pdf given"),
        lambda item: hans.encode(item[0], pdf=item[1], threads=1)[1:],
        lambda buffers, _: hans.decode(*buffers, threads=1),
        prepare=lambda x: (x, None if counting else hans.encode(x, threads=1)[0]),
        size=lambda buffers: sum(buffer.nbytes for buffer in buffers),
        is_peer=False,
    )


def memcpy() -> Codec:
    return Codec("memcpy", np.copy, lambda copy, _: copy.copy(), prepare=as_bytes, is_peer=False)


def zstd(level: int) -> Codec:
    compressor, decompressor = zstandard.ZstdCompressor(level), zstandard.ZstdDecompressor()
    return Codec(
        f"zstd -{level}",
        compressor.compress,
        lambda blob, _: decompressor.decompress(blob),
        prepare=as_bytes,
        max_rounds=1 if level > 9 else 1000,
    )


def blosc(coder: str, level: int, shuffle: str) -> Codec:
    import blosc2

    options = {
        "codec": blosc2.Codec[coder],
        "clevel": level,
        "filters": [blosc2.Filter[shuffle]],
        "nthreads": 1,
    }
    return Codec(
        f"blosc2 {coder.lower()} -{level} {shuffle.lower()}",
        lambda x: blosc2.compress2(as_bytes(x), typesize=x.itemsize, **options),
        lambda blob, _: blosc2.decompress2(blob, nthreads=1),
    )


def zipnn(bases: Bases | None = None) -> Codec:
    from zipnn import ZipNN

    @cache
    def engine(dtype: np.dtype) -> ZipNN:
        if dtype.name not in FLOATS:
            return ZipNN(method="zstd", bytearray_dtype="float16", threads=1)
        return ZipNN(bytearray_dtype=dtype.name, threads=1, delta_compressed_type="byte" if bases else 0)

    base_of = {key: base.tobytes() for key, base in (bases or {}).items()}.get
    return Codec(
        "ZipNN" + (", delta" if bases else ""),
        lambda item: engine(item[0].dtype).compress(item[1], delta_second_data=base_of(id(item[0]))),
        lambda blob, x: engine(x.dtype).decompress(blob, delta_second_data=base_of(id(x))),
        prepare=lambda x: (x, x.tobytes()),  # it overwrites its input
    )


def openzl() -> Codec:
    import openzl.ext as zl

    splits = {
        "bfloat16": zl.nodes.BFloat16Deconstruct,
        "float16": zl.nodes.Float16Deconstruct,
        "float32": zl.nodes.Float32Deconstruct,
    }

    @cache
    def engine(dtype: np.dtype) -> zl.CCtx:
        compressor, context = zl.Compressor(), zl.CCtx()
        if dtype.name in splits:
            rest = zl.graphs.Store()
            if dtype.name == "float16":  # eleven bits, held in sixteen
                rest = zl.nodes.ConvertStructToNumLE()(compressor, zl.graphs.Bitpack())
            graph = splits[dtype.name]()(compressor, sign_frac=rest, exponent=zl.graphs.Huffman())
        else:
            graph = zl.graphs.Compress()(compressor)
        compressor.select_starting_graph(graph)
        compressor.set_parameter(zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION)
        context.set_parameter(zl.CParam.StickyParameters, 1)
        context.ref_compressor(compressor)
        return context

    decompressor = zl.DCtx()
    return Codec(
        "OpenZL",
        lambda x: engine(x.dtype).compress([zl.Input(zl.Type.Numeric, x.reshape(-1).view(f"u{x.itemsize}"))]),
        lambda blob, _: decompressor.decompress(blob)[0].content.as_nparray(),
    )


def peers() -> list[Codec]:
    return [
        zstd(1),
        zstd(3),
        *(blosc("LZ4", level, shuffle) for shuffle in ("SHUFFLE", "BITSHUFFLE") for level in (1, 5, 9)),
        blosc("ZSTD", 1, "SHUFFLE"),
        zipnn(),
        openzl(),
    ]


def lmz_files(path: Path, base: Path | None = None) -> Result:
    """lmz takes only whole files, so it runs file to file, in RAM where there is such a folder."""
    import lmz

    with tempfile.TemporaryDirectory(dir=ram_folder()) as name:
        source, archive, restored = (
            Path(name, part) for part in ("model.safetensors", "archive", "restored")
        )
        shutil.copyfile(path, source)
        size, size_before = source.stat().st_size, 0
        if base:  # it codes a file against an earlier member of the same archive
            shutil.copyfile(base, Path(name, "base.safetensors"))
            lmz.compress(str(Path(name, "base.safetensors")), str(archive), workers=1)
            size_before = archive.stat().st_size
        start = time.perf_counter()
        if base:
            lmz.append(str(archive), str(source), workers=1)
        else:
            lmz.compress(str(source), str(archive), workers=1)
        middle = time.perf_counter()
        if base:
            lmz.extract(str(archive), source.name, str(restored), workers=1)
        else:
            lmz.decompress(str(archive), str(restored), workers=1)
        end = time.perf_counter()
        if not filecmp.cmp(source, restored, shallow=False):
            raise AssertionError("lmz did not restore the file")
        percent = 100 * (archive.stat().st_size - size_before) / size
    return Result(
        "lmz (file to file)", True, percent, size / (middle - start) / 1e9, size / (end - middle) / 1e9
    )
