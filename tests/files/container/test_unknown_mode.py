"""A segment in a mode that a later release may add is reported as newer, not as damaged."""

import json
import signal

import numpy as np
import pytest
import safetensors.numpy

import hans
from hans.cli.main import main
from tests.helpers import noise


@pytest.mark.parametrize("name", ["m.hans", "m.hans/a.safetensors.hans"])
def test_an_unknown_mode_has_the_status_of_a_newer_release(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    piece = bytes(noise(100_000))
    (tmp_path / "m").mkdir()
    safetensors.numpy.save_file({"w": np.frombuffer(piece, "u1")}, "m/a.safetensors")
    hans.compress_file("m", "m.hans")
    data = bytearray((path := tmp_path / "m.hans/a.safetensors.hans").read_bytes())
    model_byte = data.index(piece[:32]) - 1
    assert data[model_byte] == 0  # noise is stored as it is
    data[model_byte] = 7
    path.write_bytes(data)
    assert main(["decompress", name, "-o", "out"]) == main(["verify", "--json", name]) == 5
    output, errors = capsys.readouterr()
    assert (errors.count("from a newer release"), "damaged tensors" in errors) == (2, False)
    assert all(json.loads(line)["damaged_tensors"] == [] for line in output.splitlines())
