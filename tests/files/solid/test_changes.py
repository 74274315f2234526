"""Adding to a solid archive, and removing from it, with a fault at every step."""

import json
import os
import random
import shutil

import pytest

import hans
from hans.files.container.batches import Options
from hans.files.folders.claiming import locked
from hans.files.folders.members import check_members
from hans.files.solid import recoding
from hans.files.solid.lending import MAX_DEPTH
from hans.files.solid.removal import remove_members
from tests.fault_injection import WAYS, each_fault
from tests.files.bases_helpers import run  # noqa: F401
from tests.files.folder_helpers import listing, make
from tests.files.solid.helpers import archived, assert_holds, depth, lenders, model, original, series, size

ONE = Options(1)


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    """For the disk, which no test here loses."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def hans_(run):  # noqa: F811
    return run


def stamps(archive):
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in archive.rglob("*.hans")}


def whole(archive):
    shutil.rmtree(back := archive.with_name("back"), ignore_errors=True)
    hans.decompress_file(archive, back)
    return listing(back)


def root_of(archive):
    return next(name.partition("/")[0] for name, its in lenders(archive).items() if not its)


def without(files, *members):
    return {name: data for name, data in files.items() if name.partition("/")[0] not in members}


def test_a_second_run_adds_and_rewrites_nothing(tmp_path, hans_):
    files = series(3)
    make(tmp_path / "source", files)
    assert hans_("compress --solid source -o archive")[0] == 0
    archive = tmp_path / "archive"
    before, text = stamps(archive), listing(archive)
    assert json.loads(hans_("compress --solid source -o archive --json")[1])["files_skipped"] == 3
    assert listing(archive) == text
    shutil.rmtree(tmp_path / "source/0")
    make(tmp_path / "source", added := {"3/model.safetensors": model(3), "twin.safetensors": model(0)})
    assert hans_("compress --solid source -o archive --rm")[0] == 0
    assert stamps(archive).items() >= before.items()
    assert whole(archive) == files | added
    assert size(archive / "twin.safetensors.hans") < 1000
    assert lenders(archive)["3/model.safetensors"]
    assert not (tmp_path / "source").exists()


def test_a_changed_member_is_replaced_only_on_request_and_its_borrowers_survive(tmp_path):
    archive = archived(tmp_path, files := series(4))
    changed, before = {f"{root_of(archive)}/model.safetensors": model(seed=5)}, listing(archive)
    with pytest.raises(FileExistsError):
        archived(tmp_path, changed)
    assert listing(archive) == before
    assert whole(archived(tmp_path, changed, overwrite=True)) == files | changed


def test_other_commands_will_not_take_a_lender_away(tmp_path, hans_):
    archive = archived(tmp_path, series(3))
    root, before = root_of(archive), listing(archive)
    for line in (
        f"decompress archive/{root} -o out --rm",
        f"compress source/0/model.safetensors -f -o archive/{root}/model.safetensors.hans",
        f"compress source/0 -f -o archive/{root}",
        f"compress {make(tmp_path / 'part', {f'{root}/model.safetensors': model(seed=5)})} -f -o archive",
    ):
        status, _, errors = hans_(line)
        assert (status, "hans remove" in errors, listing(archive)) == (2, True, before)
    assert hans_("compress source -f -o archive")[0] == 0  # all of them at once
    assert whole(archive) == series(3)


@pytest.mark.parametrize(
    "line",
    [
        "compress --solid source/0/model.safetensors",
        "compress --solid source -o new --base archive/0",
        "remove source 0",
        *(
            f"remove archive {name}"
            for name in ("absent", "../source", ".", "/", "hans-manifest.json", "0 absent")
        ),
    ],
)
def test_what_makes_no_sense_is_refused(tmp_path, hans_, line):
    archived(tmp_path, series(2))
    before = listing(tmp_path)
    assert (hans_(line)[0], listing(tmp_path)) == (2, before)


def test_members_come_and_go_in_any_order(tmp_path):
    rng, files = random.Random(0), series(7) | {f"twin{n}/model.safetensors": model(n) for n in (0, 3)}
    archive, members = archived(tmp_path, files), sorted({name.partition("/")[0] for name in files})
    for turn in range(len(members) - 1):
        member = (
            root_of(archive) if turn % 2 else rng.choice(sorted(path.name for path in archive.glob("*/")))
        )
        before, needing = (
            stamps(archive),
            [n for n, its in lenders(archive).items() if f"{member}/model.safetensors" in its],
        )
        recoded = remove_members(archive, [member], ONE)
        files = without(files, member)
        assert whole(archive) == files
        assert set(recoded) == {archive / f"{name}.hans" for name in needing}
        assert {path for path, stamp in stamps(archive).items() if stamp != before[path]} == set(recoded)
        assert depth(archive) <= MAX_DEPTH
    assert list(lenders(archive).values()) == [set()]


def test_a_file_goes_by_either_name_and_one_deleted_by_hand_can_be_struck_off(tmp_path, hans_):
    archive = archived(
        tmp_path, files := series(2) | {"a.safetensors": model(seed=1), "b.bin": b"b", "c.txt": b"c"}
    )
    assert hans_("remove archive a.safetensors b.bin.hans c.txt")[0] == 0
    shutil.rmtree(archive / (root := root_of(archive)))
    assert hans_(f"remove archive {root}")[0] == 0
    assert hans_("verify archive")[0] == 3
    assert hans_(f"remove archive {1 - int(root)}/model.safetensors")[0] == hans_("verify archive")[0] == 0
    assert not whole(archive).keys() & files.keys()


def test_links_survive_a_removal(tmp_path):
    files = series(3)
    links = {f"hard/{n}.safetensors": (f"{n}/model.safetensors",) for n in range(3)}
    archive = archived(tmp_path, files | links | {"latest": "2"})
    with pytest.raises(hans.ParameterError, match="latest is a link to 2"):
        remove_members(archive, ["2"], ONE)
    remove_members(archive, ["latest", root := root_of(archive)], ONE)
    assert whole(archive) == without(files, root) | {name: files[link[0]] for name, link in links.items()}
    for name, (target,) in without(links, root).items():
        assert target.startswith(root) or (archive / f"{name}.hans").samefile(archive / f"{target}.hans")


def test_a_second_writer_is_refused(tmp_path):
    archive = archived(tmp_path, series(2))
    with locked(archive, archive):
        for write in (
            lambda: remove_members(archive, ["0"], ONE),
            lambda: remove_members(archive / "0", ["model.safetensors"], ONE),
            lambda: archived(tmp_path, {}),
        ):
            with pytest.raises(hans.HansError, match="another run"):
                write()


def test_nothing_is_replaced_that_is_damaged_or_does_not_read_back(tmp_path, monkeypatch):
    archive = archived(tmp_path, series(2))
    root, before = root_of(archive), listing(archive)
    monkeypatch.setattr(recoding, "unpack", lambda _, write, *__: write(memoryview(b"other")))
    with pytest.raises(hans.HansError, match="does not read back"):
        remove_members(archive, [root], ONE)
    assert listing(archive) == before
    (borrower := archive / f"{1 - int(root)}/model.safetensors.hans").write_bytes(borrower.read_bytes()[:-1])
    with pytest.raises(hans.CorruptDataError, match="not known what it needs"):
        remove_members(archive, [root], ONE)


@pytest.mark.filterwarnings("ignore:.*added since")
@pytest.mark.parametrize("way", WAYS)
def test_a_fault_in_a_removal_leaves_every_other_member_whole(tmp_path, way):
    made, archive = archived(tmp_path, files := series(3, names="a"), threads=1), tmp_path / "copy"
    root = root_of(made)
    rest = without(files, root)

    def reset():
        shutil.rmtree(archive, ignore_errors=True)
        shutil.copytree(made, archive)

    for number, _ in enumerate(each_fault(lambda: remove_members(archive, [root], ONE), reset, way)):
        assert_holds(archive, rest)
        check_members(archive, [f"{name}.hans" for name in rest])
        if (archive / root).exists():
            assert original(archive / root / "model.safetensors.hans") == files[f"{root}/model.safetensors"]
            if number % 5 == 0:
                remove_members(archive, [root], ONE)
                assert whole(archive) == rest
                assert listing(archive) == listing(archive, with_partial=False)


def test_a_kill_while_adding_leaves_the_members_whole_and_a_repeat_finishes(tmp_path):
    made, archive = archived(tmp_path, files := series(2, names="a"), threads=1), tmp_path / "copy"
    new = make(
        tmp_path / "new", added := {"2/model.safetensors": model(2, names="a"), "2/config.json": b"{}"}
    )

    def reset():
        shutil.rmtree(archive, ignore_errors=True)
        shutil.copytree(made, archive)

    def add():
        hans.compress_file(new, archive, solid=True, threads=1)

    for number, _ in enumerate(each_fault(add, reset, "kill")):
        check_members(archive / "1", ["model.safetensors.hans"])
        assert_holds(archive, files)
        if number % 3 == 0:
            add()
            assert whole(archive) == files | added
