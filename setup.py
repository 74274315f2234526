"""Builds every .pyx file as an extension module. Metadata is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SIMD = Path("hans/codec/simd")
KERNELS = Path("hans/codec/common/kernels.h")
OPS_SIMD = Path("ops/simd")
JOBS = os.cpu_count() or 1
QUIET = ["-Wno-sign-compare", "-Wno-uninitialized", "-Wno-unused-function"]  # noise in generated code
# No -march: instruction sets are chosen at run time. Kernels read the same bytes as several types.
FLAGS = ["-O3", "-g0", "-fno-strict-aliasing", *QUIET, *os.environ.get("HANS_CFLAGS", "").split()]
DIRECTIVES = {"language_level": 3, "cdivision": True, "auto_pickle": False}


def extension(source: Path) -> Extension:
    owns_vector_loops = source.stem == "_dispatch"
    owns_quant_loops = source.parent.name == "quantised"
    headers = source.parent.glob("*.h") if owns_vector_loops or owns_quant_loops else ()
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(path) for path in (source, *(sorted(SIMD.glob("*.c")) if owns_vector_loops else ()))],
        depends=[str(path) for path in (KERNELS, *headers)],
        include_dirs=[str(KERNELS.parent)],
        libraries=["m"] if owns_quant_loops else [],  # for fenv.h
        extra_compile_args=FLAGS,
    )


def operator_extension(source: Path) -> Extension:
    """The kernels in ops/ are built into hans.ops."""
    owns_vector_loops = source.stem == "_loops"
    return Extension(
        f"hans.ops.{source.stem}",
        [str(path) for path in (source, *(sorted(OPS_SIMD.glob("*.c")) if owns_vector_loops else ()))],
        depends=[str(path) for path in OPS_SIMD.glob("*.h" if owns_vector_loops else "float_kernels.h")],
        include_dirs=[str(OPS_SIMD), str(KERNELS.parent)],
        libraries=["m"],
        extra_compile_args=FLAGS,
    )


if __name__ == "__main__":
    extensions = [extension(source) for source in sorted(Path("hans").rglob("*.pyx"))]
    extensions.sort(
        key=lambda module: -len(module.sources)
    )  # the vector loops take longest, so they start first
    extensions += [operator_extension(source) for source in sorted(Path("ops").glob("*.pyx"))]
    setup(
        ext_modules=cythonize(
            extensions,
            build_dir="build/cython",
            include_path=[".", "ops"],
            compiler_directives=DIRECTIVES,
            nthreads=JOBS,
        ),
        options={"build_ext": {"parallel": JOBS}},
    )
