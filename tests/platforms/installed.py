"""Tests of an installed wheel, which need no torch. install.sh runs them under each Python."""

import importlib
import importlib.metadata
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hans
from tests.helpers import assert_same, weights

FILES = [file for file in importlib.metadata.files("hans-codec") if file.parts[0] != ".."]
X = weights((300, 257), np.float32)


def run(*arguments):
    command = [Path(sys.executable).with_name("hans"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_wheel_holds_the_package_and_no_more():
    assert "site-packages" in hans.__file__
    assert {file.parts[0].split("-")[0] for file in FILES} == {"hans", "hans_codec"}
    assert {"py.typed", "view.pyi", "kernels.cu", "warp.cuh"} <= {file.name for file in FILES}
    assert not [file for file in FILES if file.suffix == ".c"]


def test_every_module_compiles_and_lacks_only_an_extra():
    missing = set()
    for file in FILES:
        if file.suffix == ".py":
            compile(file.read_binary(), str(file), "exec")
        if file.suffix in (".py", ".so") and not file.name.startswith("__main__"):
            try:
                importlib.import_module(
                    str(file).partition(".")[0].replace("/", ".").removesuffix(".__init__")
                )
            except ImportError as error:
                missing.add((error.name or str(error)).partition(".")[0])
    assert missing <= {"torch", "transformers", "zarr", "cuda"}


def test_an_operator():
    assert hans.ops.gather(X[0], np.array([7])) == X[0, 7]


def test_a_delta_file(tmp_path):
    hans.save_file({"x": X}, tmp_path / "base.hans")
    hans.save_file({"x": X * 1.001}, tmp_path / "delta.hans", base=tmp_path / "base.hans")
    with hans.safe_open(tmp_path / "delta.hans", "np", base=tmp_path / "base.hans") as file:
        assert_same(file.get_slice("x")[5:9], X[5:9] * 1.001)


@pytest.mark.parametrize("level", ["fast", "small"])
def test_a_folder_on_the_command_line(tmp_path, level):
    model, packed, restored = (tmp_path / name for name in ("model", "packed", "restored"))
    (model / "part").mkdir(parents=True)
    (model / "config.json").write_text("{}")
    np.save(model / "x.npy", X)
    np.savez(model / "part/y.npz", y=X[::-1])
    for force in ([], ["-f"]):
        run("compress", model, "-o", packed, "--level", level, *force)
    run("verify", packed)
    assert "float32" in run("info", "--json", packed / "x.npy.hans")
    run("decompress", packed, "-o", restored)
    for name in ("config.json", "x.npy", "part/y.npz"):
        assert (restored / name).read_bytes() == (model / name).read_bytes()
