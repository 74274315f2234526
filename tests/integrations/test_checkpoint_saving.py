"""Saves that fail, are killed, overlap, or have their input changed: a whole checkpoint is always left."""

import errno
import fcntl
import itertools
import os
import shutil
import signal
import stat
import threading
import warnings

import fsspec
import pytest
import torch
import torch.distributed.checkpoint as dcp
from fsspec.implementations.memory import MemoryFileSystem
from torch.distributed.checkpoint.api import CheckpointException

import hans
from hans.integrations.torch.checkpoint import CheckpointReader, CheckpointWriter, items, transaction
from tests import reference
from tests.fault_injection import WAYS, each_fault
from tests.integrations.states import assert_same_state
from tests.integrations.test_checkpoint import assert_fails, cause_of, load, save

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

ONE_SAVE = [".hans-index", ".hans-shards"]


def numbered(step):
    return {"a": torch.arange(500.0) + step, "b": torch.full((3,), step), "step": step}


def step_in(path):
    state = load(numbered(0), path)
    assert_same_state(state, numbered(state["step"]))
    return state["step"]


def suffixes(path):
    fs, folder = fsspec.url_to_fs(str(path))
    return sorted(os.path.splitext(name)[1] for name in fs.ls(folder, detail=False))


def in_child(call):
    """Whether `call` returns something true in a forked process."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                os._exit(0 if call() else 1)
            finally:
                os._exit(2)
    return os.waitpid(child, 0)[1] == 0


class Job:
    """A save in torch's three steps, with a state for each rank."""

    def __init__(self, path, *states, **options):
        self.writers = [CheckpointWriter(path, **options) for _ in states]
        self.planners = [dcp.DefaultSavePlanner() for _ in states]
        self.plans = []
        for rank, state in enumerate(states):
            self.planners[rank].set_up_planner(state, is_coordinator=rank == 0)
            self.writers[rank].set_up_storage_writer(rank == 0)
            self.plans.append(self.writers[rank].prepare_local_plan(self.planners[rank].create_local_plan()))
        plans, self.metadata = self.planners[0].create_global_plan(self.plans)
        self.plans = self.writers[0].prepare_global_plan(plans)

    def write(self):
        ranks = zip(self.writers, self.plans, self.planners, strict=True)
        self.results = [writer.write_data(plan, planner).value() for writer, plan, planner in ranks]
        return self

    def finish(self):
        self.writers[0].finish(self.metadata, self.results)


@pytest.fixture
def url(tmp_path):
    yield f"memory://{tmp_path.name}"
    MemoryFileSystem().rm(f"/{tmp_path.name}", recursive=True)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("replaces", [False, True])
def test_a_fault_at_each_call_leaves_the_old_or_the_new(tmp_path, way, replaces):
    base, old, path = tmp_path / "base", tmp_path / "old", tmp_path / "new"
    save(numbered(0), base)
    save(numbered(1), old, base=base)

    def reset():
        shutil.rmtree(path, ignore_errors=True)
        if replaces:
            shutil.copytree(old, path)

    def write():
        try:
            save(numbered(2), path, base=base, overwrite=True, threads=1)
        except CheckpointException as error:
            raise error.failures[0][0] from None

    seen = set()
    for finished in each_fault(write, reset, way):
        step = step_in(path) if CheckpointReader(path).is_complete() else None
        assert step == 2 if finished else step in (2, 1 if replaces else None)
        seen.add(step)
        if step is not None:
            assert reference.read_checkpoint(path).items["step"] == step
        if way == "fail" and step != 2 and path.exists():
            assert suffixes(path) == ONE_SAVE * replaces
        save(numbered(3), path, overwrite=True)
        assert suffixes(path) == ONE_SAVE
    assert len(seen) == 2
    assert step_in(base) == 0


def interrupt_at(number, action, patch):
    """Runs `action` before that call to the memory file system. The list says whether it has."""
    calls, struck = itertools.count(), []

    def wrap(call):
        def wrapped(*arguments, **options):
            if next(calls) == number:
                struck.append(True)
                action()
            return call(*arguments, **options)

        return wrapped

    for name in ("ls", "_open", "pipe_file", "cat_file", "cp_file", "rm_file"):
        patch.setattr(MemoryFileSystem, name, wrap(getattr(MemoryFileSystem, name)))
    return struck


def succeeds(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except (CheckpointException, OSError, hans.HansError):
        return False
    return True


@pytest.mark.filterwarnings("ignore:files of earlier saves")
def test_a_fault_at_each_request_leaves_the_old_or_the_new(url):
    def fail():
        raise OSError(errno.EIO, "no answer")

    for number in itertools.count():
        save(numbered(0), url, overwrite=True)
        assert suffixes(url) == ONE_SAVE
        with pytest.MonkeyPatch.context() as patch:
            struck = interrupt_at(number, fail, patch)
            finished = succeeds(save, numbered(1), url, overwrite=True)
        if step_in(url) == 0:
            assert not finished
            assert suffixes(url) == ONE_SAVE
        if not struck:
            break
    assert number > 8


@pytest.mark.parametrize("other_starts", ["before", "within"])
def test_without_locks_another_save_may_finish_at_any_moment(url, other_starts):
    for number in itertools.count():
        save(numbered(0), url, overwrite=True)
        earlier = Job(url, numbered(2), overwrite=True).write() if other_starts == "before" else None
        finished = {}

        def other(earlier=earlier, finished=finished):
            finished[2] = succeeds((earlier or Job(url, numbered(2), overwrite=True).write()).finish)

        with pytest.MonkeyPatch.context() as patch:
            struck = interrupt_at(number, other, patch)
            finished[1] = succeeds(save, numbered(1), url, overwrite=True)
        assert step_in(url) in (1, 2)
        assert any(finished.values())
        if not struck:
            break


def test_without_locks_a_save_about_to_commit_survives_or_fails_at_any_moment_of_anothers(url, monkeypatch):
    """The worst order: one has checked that its files are there when the other removes leftovers."""
    rename, checked, go_on = transaction.Folder.rename, threading.Event(), threading.Event()

    def held_rename(*arguments):
        if threading.current_thread() is not threading.main_thread():
            checked.set()
            go_on.wait()
        rename(*arguments)

    monkeypatch.setattr(transaction.Folder, "rename", held_rename)
    monkeypatch.setattr(transaction.Transaction, "_committing", threading.Semaphore(9))  # as in two processes
    for number in itertools.count():
        checked.clear()
        go_on.clear()
        slow = threading.Thread(target=succeeds, args=[Job(url, numbered(1), overwrite=True).write().finish])
        slow.start()
        assert checked.wait(60)
        with pytest.MonkeyPatch.context() as patch:
            struck = interrupt_at(number, lambda slow=slow: (go_on.set(), slow.join()), patch)
            succeeds(save, numbered(2), url, overwrite=True)
        go_on.set()
        slow.join()
        assert step_in(url) in (1, 2)
        if not struck:
            break


def test_a_second_process_is_refused_until_the_first_has_finished(tmp_path):
    job = Job(tmp_path, numbered(1)).write()
    assert in_child(lambda: "another process is saving" in str(cause_of(save, numbered(2), tmp_path)))
    job.finish()
    assert step_in(tmp_path) == 1
    assert in_child(lambda: succeeds(save, numbered(2), tmp_path, overwrite=True))
    assert step_in(tmp_path) == 2


def test_a_file_system_that_cannot_lock_still_saves(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(fcntl, "flock", flock)
    first, second = (Job(tmp_path, numbered(step), overwrite=True).write() for step in (1, 2))
    second.finish()
    with pytest.raises(hans.HansError, match="overtook"):
        first.finish()
    assert (step_in(tmp_path), suffixes(tmp_path)) == (2, ONE_SAVE)


@pytest.mark.parametrize("overwrite", [False, True])
def test_saves_that_overlap_in_one_process(tmp_path, overwrite):
    first, second = (Job(tmp_path, numbered(step), overwrite=overwrite).write() for step in (1, 2))
    first.finish()
    assert succeeds(second.finish) == overwrite
    assert (step_in(tmp_path), suffixes(tmp_path)) == (1 + overwrite, ONE_SAVE)


def test_a_killed_saves_files_are_removed_before_the_next_writes(tmp_path):
    save(numbered(0), tmp_path)
    assert in_child(lambda: Job(tmp_path, numbered(1), overwrite=True).write())
    assert suffixes(tmp_path).count(".hans-shards") == 2
    Job(tmp_path, numbered(2), overwrite=True)
    assert suffixes(tmp_path).count(".hans-shards") == 1
    assert step_in(tmp_path) == 0


def test_a_failed_save_keeps_the_files_of_an_index_that_it_cannot_read(tmp_path):
    save(numbered(0), tmp_path)
    (tmp_path / "checkpoint.hans-index").write_bytes(b"damaged")
    assert not succeeds(save, {"x": range(3)}, tmp_path, overwrite=True)
    assert suffixes(tmp_path) == ONE_SAVE
    save(numbered(1), tmp_path, overwrite=True)
    assert (step_in(tmp_path), suffixes(tmp_path)) == (1, ONE_SAVE)


@pytest.mark.parametrize("failing", range(3))
def test_when_one_rank_fails_no_ranks_file_stays(tmp_path, failing):
    save(numbered(0), tmp_path)
    states = [{str(rank): range(3) if rank == failing else torch.ones(9)} for rank in range(3)]
    with pytest.raises(hans.ParameterError, match="holds a builtins") as caught:
        Job(tmp_path, *states, overwrite=True).write().finish()
    assert f"rank {failing}" in str(caught.value.__cause__)
    assert (step_in(tmp_path), suffixes(tmp_path)) == (0, ONE_SAVE)


@pytest.mark.parametrize(
    ("index_mode", "shards_mode", "expected"),
    [(0o600, 0o600, 0o600), (0o644, 0o600, 0o600), (0o400, 0o644, 0o400), (0o660, 0o660, 0o660)],
)
def test_permissions_are_never_wider_than_before(tmp_path, index_mode, shards_mode, expected):
    save(numbered(0), tmp_path)
    for file in tmp_path.iterdir():
        file.chmod(index_mode if file.suffix == ".hans-index" else shards_mode)
    old = set(tmp_path.iterdir())
    job = Job(tmp_path, numbered(1), overwrite=True).write()
    (shards,) = set(tmp_path.glob("*.hans-shards")) - old
    assert stat.S_IMODE(shards.stat().st_mode) == expected
    job.finish()
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {expected}


@pytest.mark.parametrize("loss", ["overwritten", "removed", "no shards", "truncated", "bad index"])
def test_is_complete_follows_the_chain(tmp_path, loss):
    for step in range(3):
        save(numbered(step), tmp_path / str(step), base=tmp_path / str(step - 1) if step else None)
    root, reader = tmp_path / "0", CheckpointReader(tmp_path / "2")
    (shards,) = root.glob("*.hans-shards")
    assert reader.is_complete()
    {
        "overwritten": lambda: save(numbered(9), root, overwrite=True),
        "removed": lambda: shutil.rmtree(root),
        "no shards": shards.unlink,
        "truncated": lambda: shards.write_bytes(shards.read_bytes()[:40]),
        "bad index": lambda: (root / "checkpoint.hans-index").write_bytes(b""),
    }[loss]()
    assert not reader.is_complete()
    assert str(root) in str(cause_of(load, numbered(0), tmp_path / "2"))


def test_is_complete_finds_a_moved_base_where_it_is_told(tmp_path):
    save(numbered(0), tmp_path / "0")
    save(numbered(1), tmp_path / "1", base=tmp_path / "0")
    moved = (tmp_path / "0").rename(tmp_path / "moved")
    assert not CheckpointReader(tmp_path / "1").is_complete()
    assert CheckpointReader(tmp_path / "1", base=moved).is_complete()


@pytest.mark.parametrize("alias", ["link", "links to its files", "link behind a wrapper"])
def test_a_base_is_known_by_any_name(tmp_path, alias):
    real, other, options = tmp_path / "real", tmp_path / "other", {}
    save(numbered(0), real)
    if alias == "links to its files":
        shutil.copytree(real, other, copy_function=os.symlink)
    else:
        other.symlink_to(real)
    target, base = real, other
    if alias == "link behind a wrapper":
        target, base = "dir://real", "dir://other"
        options["storage_options"] = {"path": str(tmp_path), "target_protocol": "file"}
    words = "needs as a base"
    assert_fails(hans.ParameterError, words, save, numbered(1), target, base=base, overwrite=True, **options)
    assert (step_in(other), suffixes(real)) == (0, ONE_SAVE)


def test_a_copy_of_the_base_may_be_replaced(tmp_path):
    save(numbered(0), tmp_path / "base")
    shutil.copytree(tmp_path / "base", tmp_path / "copy", copy_function=os.link)
    save(numbered(1), tmp_path / "copy", base=tmp_path / "base", overwrite=True)
    assert (step_in(tmp_path / "base"), step_in(tmp_path / "copy")) == (0, 1)


def test_a_link_that_moves_onto_the_base_does_not_take_the_save_along(tmp_path):
    save(numbered(0), tmp_path / "base")
    (tmp_path / "new").mkdir()
    (tmp_path / "latest").symlink_to("new")
    job = Job(tmp_path / "latest", numbered(1), base=tmp_path / "base", overwrite=True)
    (tmp_path / "latest").unlink()
    (tmp_path / "latest").symlink_to("base")
    job.write().finish()
    assert (step_in(tmp_path / "base"), step_in(tmp_path / "new")) == (0, 1)


@pytest.mark.parametrize("changed", ["0", "1"])
@pytest.mark.parametrize("has_written", [False, True])
def test_a_base_that_changes_during_a_save_fails_it(tmp_path, changed, has_written):
    save(numbered(0), tmp_path / "0")
    save(numbered(1), tmp_path / "1", base=tmp_path / "0")
    save(numbered(2), tmp_path / "2")
    job = Job(tmp_path / "2", numbered(3), base=tmp_path / "1", overwrite=True)
    if has_written:
        job.write()
    save(numbered(9), tmp_path / changed, overwrite=True)
    with pytest.raises(hans.HansError, match=f"the base {tmp_path / '1'}"):
        (job if has_written else job.write()).finish()
    assert (step_in(tmp_path / "2"), suffixes(tmp_path / "2")) == (2, ONE_SAVE)


def test_a_tensor_that_changes_shape_during_a_save_fails_it(tmp_path):
    state = numbered(0)
    job = Job(tmp_path, state)
    state["a"].resize_(7)
    with pytest.raises(hans.MismatchError, match="a changed during the save"):
        job.write()
    assert suffixes(tmp_path) == []


def test_a_tie_holds_for_the_bytes_that_were_coded(tmp_path, monkeypatch):
    buffer, compress = torch.empty(100), items.compress

    class Staging(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            return buffer.copy_(super().resolve_data(item))

    monkeypatch.setattr(items, "compress", lambda x, **options: (buffer.zero_(), compress(x, **options))[1])
    state = {"a": torch.ones(100), "b": torch.ones(100)}
    dcp.save(state, storage_writer=CheckpointWriter(tmp_path), planner=Staging())
    assert_same_state(load(state, tmp_path), state)


def test_a_tied_tensor_that_changes_between_two_ranks_fails_the_save(tmp_path, monkeypatch):
    x, compress = torch.ones(100), items.compress
    monkeypatch.setattr(
        items, "compress", lambda *given, **options: (x.add_(1), compress(*given, **options))[1]
    )
    with pytest.raises(hans.MismatchError, match="changed during the save"):
        Job(tmp_path, {"a": x, "b": x}, {"a": x, "b": x}).write().finish()
    assert suffixes(tmp_path) == []


def test_relative_paths_keep_their_meaning_after_chdir(tmp_path, monkeypatch):
    for step, name in ((0, "here"), (5, "there")):
        save(numbered(step), tmp_path / name / "base")
    monkeypatch.chdir(tmp_path / "here")
    writer, reader = CheckpointWriter("new", base="base"), CheckpointReader("new", base="base")
    monkeypatch.chdir(tmp_path / "there")
    dcp.save(numbered(1), storage_writer=writer)
    state = numbered(0)
    dcp.load(state, storage_reader=reader)
    assert_same_state(state, numbered(1))
    assert os.listdir() == ["base"]
