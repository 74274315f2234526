"""Whatever stops a writer, or happens beside it, the old data or the new is whole."""

import errno
import os
import shutil

import pytest

import hans
from hans.files import transfer
from hans.files.container.batches import Options
from hans.files.converting import convert
from hans.files.folders import replacing
from hans.files.folders.survey import Survey
from hans.files.transfer import Action, Settings
from tests.fault_injection import WAYS, each_fault
from tests.files.folder_helpers import MARK, listing, make, shard, sharded

pytestmark = pytest.mark.filterwarnings("ignore:.*not from this source")
OLD, NEW = sharded(1, 2), sharded(2, 1) | {"sub/link": "../config.json"}
MINE = {"notes/mine.txt": b"the user's own"}
each_way = pytest.mark.parametrize("way", WAYS)
each_action = pytest.mark.parametrize("action", [Action.COMPRESS, Action.DECOMPRESS], ids=lambda a: a.name)


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def settings(overwrite):
    return Settings(level="fast", overwrite=overwrite, options=Options(1))


class Scene:
    """A source, and what a destination holds for the old model and for the new."""

    def __init__(self, root, action):
        for name, entries in (("old", OLD), ("new", NEW)):
            hans.compress_file(make(root / name, entries), root / f"{name}.hans", level="fast")
        given, result = ("", ".hans") if action is Action.COMPRESS else (".hans", "")
        self.action, self.original, self.room = action, root / f"new{given}", root / "room"
        self.source, self.target = self.room / "source", self.room / "target"
        self.old, self.new = (listing(root / f"{name}{result}") for name in ("old", "new"))
        self.reset()

    def reset(self, occupants=None):
        shutil.rmtree(self.room, ignore_errors=True)
        shutil.copytree(self.original, self.source, symlinks=True)
        if occupants:
            make(self.target, occupants)

    def write(self, overwrite=False, remove_source=False):
        convert(self.action, self.source, self.target, settings(overwrite), remove_source=remove_source)

    def held(self):
        return listing(self.target, with_partial=False)

    def assert_is_only(self, expected):
        assert (listing(self.target), sorted(os.listdir(self.room))) == (expected, ["source", "target"])


@pytest.fixture
def scene(tmp_path, action):
    return Scene(tmp_path, action)


@each_way
@each_action
@pytest.mark.parametrize("old", [None, b"old"])
def test_a_file_is_old_or_new_and_rm_comes_last(tmp_path, action, way, old):
    hans.compress_file(make(tmp_path, {"plain": shard(1)}) / "plain", tmp_path / "packed", level="fast")
    given, new = (
        listing(tmp_path)[name] for name in ("plain", "packed")[:: 1 if action is Action.COMPRESS else -1]
    )
    room = tmp_path / "room"

    def reset():
        shutil.rmtree(room, ignore_errors=True)
        make(room, {"source": given} | ({"target": old} if old else {}))

    def write():
        convert(action, room / "source", room / "target", settings(bool(old)), remove_source=True)

    for finished in each_fault(write, reset, way):
        state = tuple(map(listing(room).get, ("source", "target")))
        assert state in ([(None, new)] if finished else [(given, old), (given, new), (None, new)])


@each_way
@each_action
def test_a_new_folder_is_absent_marked_or_whole_and_resumes(scene, way):
    given = listing(scene.original)
    for finished in each_fault(lambda: scene.write(remove_source=True), scene.reset, way):
        held = scene.held()
        if finished or not scene.source.exists():
            assert (listing(scene.target), scene.source.exists()) == (scene.new, False)
            continue
        assert listing(scene.source) == given
        assert held == scene.new or MARK in held or not scene.target.exists()
        assert all(scene.new[name] == data for name, data in held.items() if name != MARK)
        inodes = {name: (scene.target / name).lstat().st_ino for name in held if "model" in name}
        scene.write()
        scene.assert_is_only(scene.new)
        assert inodes == {name: (scene.target / name).lstat().st_ino for name in inodes}


@each_way
@each_action
def test_a_replacement_is_all_or_nothing(scene, way):
    old, new = scene.old | MINE, scene.new | MINE
    for finished in each_fault(
        lambda: scene.write(True), lambda: scene.reset(old), way, [(replacing, "exchange")]
    ):
        assert scene.held() in ([new] if finished else [old, new])
        if way == "kill":
            scene.write(True)
            scene.assert_is_only(new)


@pytest.mark.parametrize(("action", "way"), [(Action.COMPRESS, "kill"), (Action.DECOMPRESS, "fail")])
def test_without_an_exchange_two_models_are_still_never_mixed(scene, way, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(replacing, "exchange", unsupported)
    old, new = scene.old | MINE, scene.new | MINE
    for finished in each_fault(lambda: scene.write(True), lambda: scene.reset(old), way):
        held = scene.held()
        is_marked = held.pop(MARK, None) is not None
        assert not finished or (held, is_marked) == (new, False)
        if held not in (old, new):
            assert (way, is_marked) == ("kill", True)
            assert held.items() <= old.items() or held.items() <= new.items()
            (staged,) = scene.room.glob(".target.*")
            assert listing(staged).items() >= scene.new.items()
        if is_marked:
            scene.write(True)
            scene.assert_is_only(new)


@each_action
def test_the_working_folder_is_replaced_in_place(scene, monkeypatch):
    scene.reset(scene.old | MINE)
    monkeypatch.chdir(scene.target)
    scene.write(True)
    assert os.path.samefile(".", scene.target)
    scene.assert_is_only(scene.new | MINE)


def during_each_file(monkeypatch, event):
    run = transfer.Transfer.run
    monkeypatch.setattr(transfer.Transfer, "run", lambda *arguments: (run(*arguments), event()))


@each_action
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_writer_is_refused(scene, overwrite, monkeypatch):
    refusals = []

    def intrude():
        for force in (False, True):
            with pytest.raises(hans.HansError, match="another run") as refusal:
                scene.write(force)
            refusals.append(refusal)

    scene.reset(scene.old if overwrite else None)
    during_each_file(monkeypatch, intrude)
    scene.write(overwrite)
    assert refusals
    scene.assert_is_only(scene.new)


@each_action
def test_a_source_that_is_saved_again_meanwhile_replaces_nothing(scene, monkeypatch):
    scene.reset(scene.old)
    during_each_file(monkeypatch, lambda: (scene.source / "config.json").write_bytes(b"saved again"))
    with pytest.raises(hans.HansError, match="changed while"):
        scene.write(True)
    scene.assert_is_only(scene.old)


@pytest.mark.parametrize("contents", [b"other", b"", b"first, and more"])
def test_a_file_that_changes_as_it_is_copied_is_refused(tmp_path, contents):
    path = make(tmp_path / "m", {"config.json": b"first"}) / "config.json"
    status = path.stat()

    def change(_):
        path.write_bytes(contents)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    with pytest.raises(hans.HansError, match="changed while"):
        convert(Action.COMPRESS, path.parent, tmp_path / "out", Settings(options=Options(1, change)))
    assert Survey(tmp_path / "out").plan.faults


def test_a_base_that_changes_after_its_last_use_replaces_nothing(tmp_path, monkeypatch):
    base = make(tmp_path / "base", {"a.safetensors": shard(1)})
    source = make(tmp_path / "new", {"a.safetensors": shard(1)})
    hans.compress_file(source, target := tmp_path / "target")
    before = listing(target)
    during_each_file(monkeypatch, lambda: make(base, {"a.safetensors": shard(2)}))
    with pytest.raises(hans.MismatchError, match="changed while"):
        hans.compress_file(source, target, base=base, overwrite=True)
    assert listing(target) == before


@each_action
def test_rm_keeps_a_folder_that_gained_a_file(scene, monkeypatch):
    during_each_file(monkeypatch, lambda: make(scene.source, MINE))
    with pytest.raises(hans.HansError, match="nothing was removed"):
        scene.write(remove_source=True)
    assert listing(scene.source) == listing(scene.original) | MINE


@each_action
def test_a_file_saved_into_the_destination_meanwhile_is_kept(scene, monkeypatch):
    exchange = replacing.exchange
    monkeypatch.setattr(replacing, "exchange", lambda *paths: (make(scene.target, MINE), exchange(*paths)))
    scene.reset(scene.old)
    scene.write(True)
    scene.assert_is_only(scene.new | MINE)


def test_a_replacement_keeps_privacy_edits_and_the_base(tmp_path):
    target = tmp_path / "target"
    hans.compress_file(make(tmp_path / "old", OLD | {"README": b"old", "LICENSE": b"old"}), target)
    make(target, {"README": b"edited"})
    target.chmod(0o700)
    (target / "config.json").chmod(0o600)
    before, source = listing(target), make(tmp_path / "new", NEW)
    with pytest.raises(hans.ParameterError, match="part of the base"):
        hans.compress_file(source, target, overwrite=True, base=next(target.glob("*.hans")))
    assert listing(target) == before
    with pytest.warns(UserWarning, match="went with"):
        hans.compress_file(source, target, overwrite=True)
    assert [(target / name).read_bytes() for name in ("README", "LICENSE")] == [b"edited", b"old"]
    assert [path.stat().st_mode & 0o777 for path in (target, target / "config.json")] == [0o700, 0o600]
