import io
import signal

import numpy as np
import pytest
import safetensors.numpy

import hans
from hans.cli.main import main


def version(step, names=("w",), shape=(64, 128)):
    """The same small model, a little further on at each step."""
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.02, shape).astype(np.float32) + np.float32(1e-5 * step) for name in names}


def plain(step, **options):
    return safetensors.numpy.save(version(step, **options))


def restored(delta, base=None):
    hans.decompress_file(delta, out := io.BytesIO(), base=base)
    return out.getvalue()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and returns its status, output and errors."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(line.split()), *capsys.readouterr())
