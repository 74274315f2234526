import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hans
from hans.cli.main import main
from hans.codec import LEVELS

SLOW = {"dataclasses", "logging", "ctypes", "pickletools", "hans.api", "hans.cli.hub", "hans.files.removing"}


def test_restoring_a_file_loads_nothing_that_is_slow_to_load(tmp_path):
    hans.save_file({"x": np.arange(999)}, tmp_path / "m.hans")
    script = (
        "import sys; before = set(sys.modules); from hans.cli.main import main;"
        "assert not main(['decompress', sys.argv[1]]); print(*set(sys.modules) - before)"
    )
    root = Path(hans.__file__).parent.parent
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.hans"], cwd=root, text=True)
    assert not SLOW.intersection(loaded.split())


@pytest.mark.parametrize("level", LEVELS)
def test_every_level_is_a_flag(level, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    np.save(source := tmp_path / "x.npy", np.random.default_rng(0).normal(size=(90, 90)).astype(np.float32))
    assert not main(["compress", "--level", level, str(source)])
    hans.compress_file(source, tmp_path / "called", level=level)
    assert (tmp_path / "x.npy.hans").read_bytes() == (tmp_path / "called").read_bytes()
    with pytest.raises(SystemExit):
        main(["compress", "--help"])
    assert level in capsys.readouterr().out
