"""Real processes over gloo. The reference is the whole state, as torch gathers and saves it."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

import hans
from hans.integrations.torch.checkpoint import CheckpointReader
from tests.integrations import ranks
from tests.integrations.states import assert_same_state, size_of

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def run_job(folder, job, world_size):
    """Returns each rank's exit status, and all that they printed."""
    command = [sys.executable, "-m", ranks.__name__, folder, job, str(world_size)]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    return list(map(int, ended.stdout.split())), ended.stderr


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Two ranks save three checkpoints, a fourth fails, and one rank is killed during a fifth."""
    folder = tmp_path_factory.mktemp("ranks")
    statuses, log = run_job(folder, "save", 2)
    assert statuses[0] != 0, log
    assert statuses[1] == -signal.SIGKILL, log
    return folder


def reference(path):
    return torch.load(path, weights_only=True)


@pytest.mark.parametrize("name", ["first", "second"])
def test_two_ranks_save_and_one_loads(saved, name):
    state = ranks.state_of(*ranks.build(1, sharded=False))
    dcp.load(state, storage_reader=CheckpointReader(saved / name))
    expected = reference(saved / f"{name}.pt")
    assert_same_state(dict(state["model"]), dict(expected["model"]))
    assert_same_state(state["optimizer"], expected["optimizer"])


def test_three_ranks_load_and_each_reads_its_own_part(saved):
    statuses, log = run_job(saved, "load", 3)
    assert statuses == [0, 0, 0], log
    for name in ("first", "second"):
        assert_same_state(reference(saved / f"{name}-loaded.pt"), reference(saved / f"{name}.pt"))
    # A third of the file, of which one tensor in three is read under two names, and the ends of segments.
    for rank in range(3):
        assert int((saved / f"bytes-read-{rank}").read_text()) < 0.55 * size_of(saved / "first")


def test_each_rank_writes_its_own_shards(saved):
    sizes = [file.stat().st_size for file in (saved / "first").glob("*.hans-shards")]
    assert len(sizes) == 2
    assert min(sizes) > 0.45 * sum(sizes)


def test_tied_tensors_are_stored_once_sharded_or_replicated(saved):
    matrix = ranks.WORDS * ranks.WIDTH * 4
    assert size_of(saved / "first") < 2.7 * matrix  # the weight and its two moments
    assert size_of(saved / "replicated") < 0.9 * matrix
    model = ranks.build(1, sharded=False)[0]
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    dcp.load(state, storage_reader=CheckpointReader(saved / "replicated"))
    assert_same_state(state, dict(ranks.build(0, sharded=False)[0].state_dict()))


def test_the_asynchronous_delta_is_smaller(saved):
    assert size_of(saved / "second") < 0.95 * size_of(saved / "first")


def test_one_ranks_failure_reaches_all_and_leaves_no_file(saved):
    assert all("refused holds a builtins.range" in (saved / f"error-{rank}").read_text() for rank in range(2))
    assert not list((saved / "failed").iterdir())


def test_a_killed_rank_leaves_the_new_checkpoint_plainly_incomplete(saved):
    assert list((saved / "killed").glob("*.hans-shards"))
    assert CheckpointReader(saved / "second").is_complete()
    assert not CheckpointReader(saved / "killed").is_complete()
    with pytest.raises(hans.CorruptDataError, match="incomplete"):
        CheckpointReader(saved / "killed").read_metadata()
