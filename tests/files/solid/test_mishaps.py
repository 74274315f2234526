"""Ordinary calls that come near a solid archive, and names that look alike."""

import os
import shutil

import pytest

import hans
from hans.files.io.spelling import as_on_disk
from hans.files.solid.removal import remove_members
from tests.files.bases_helpers import run  # noqa: F401
from tests.files.folder_helpers import listing, make
from tests.files.solid.helpers import archived, assert_holds, lenders, model, series, tensors
from tests.files.solid.test_changes import ONE, hans_, root_of, whole, without, without_waiting  # noqa: F401

SHARDS = {f"model-0000{n}-of-00002.safetensors": model(7, names=name) for n, name in ((1, "a"), (2, "b"))}


@pytest.fixture
def archive(tmp_path):
    return archived(tmp_path, series(3))


def borrower_of(archive):
    return next(name.partition("/")[0] for name, its in lenders(archive).items() if its)


@pytest.mark.parametrize(
    "write", [lambda path: hans.save_file(tensors(), path), lambda path: hans.open(path, "wb").close()]
)
def test_no_save_replaces_a_lender(archive, write):
    with pytest.raises(hans.ParameterError, match="hans remove"):
        write(archive / root_of(archive) / "model.safetensors.hans")
    assert whole(archive) == series(3)
    write(archive / borrower_of(archive) / "model.safetensors.hans")


def test_a_borrower_whose_index_is_damaged_still_protects_its_lender(tmp_path):
    archive = archived(tmp_path, series(2))
    lender, borrower = (archive / of(archive) / "model.safetensors.hans" for of in (root_of, borrower_of))
    borrower.write_bytes(borrower.read_bytes()[:-1])
    with pytest.raises(hans.CorruptDataError, match="not known"):
        hans.save_file(tensors(), lender)


def test_damage_in_an_ordinary_folder_stops_no_save(tmp_path):
    hans.compress_file(make(tmp_path / "source", series(2)), tmp_path / "plain")
    (tmp_path / "plain/0/model.safetensors.hans").write_bytes(b"x")
    hans.save_file(tensors(names="c"), path := tmp_path / "plain/1/model.safetensors.hans")
    assert list(hans.load_file(path)) == ["c"]


@pytest.mark.parametrize("option", ["", "--solid", "--rm"])
def test_a_member_does_not_become_a_folder_of_its_own(archive, hans_, option):  # noqa: F811
    for member in (root_of(archive), borrower_of(archive)):
        status, _, errors = hans_(f"compress {option} source/{member} -o archive/{member}")
        assert (status, "of its own" in errors) == (2, True)
    assert whole(archive) == series(3)


def test_a_borrower_is_not_packed_away_from_its_lenders(archive, hans_):  # noqa: F811
    status, _, errors = hans_(f"compress --rm archive/{borrower_of(archive)} -o away")
    assert (status, "restore it first" in errors, whole(archive)) == (2, True, series(3))


def test_a_mark_in_the_source_is_only_a_file(tmp_path):
    files = series(3) | {f"{step}/hans-solid.txt": b"" for step in range(3)}
    assert whole(archived(tmp_path, files)) == files


def test_an_archive_without_its_manifest_says_how_to_read_it(archive):
    (archive / "hans-manifest.json").unlink()
    with pytest.raises(hans.CorruptDataError, match=r"put an empty hans-solid\.txt"):
        assert_holds(archive, series(3))
    (archive / "hans-solid.txt").touch()
    assert_holds(archive, series(3))


@pytest.mark.parametrize("command", ["verify", "decompress -o out"])
def test_a_member_at_a_url_is_not_called_lost(archive, hans_, command):  # noqa: F811
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.put(str(archive), url := f"memory://{archive.parent.name}", recursive=True)
    errors = hans_(f"{command} {url}/{borrower_of(archive)}")[2]
    assert "restore the whole archive" in errors
    assert "damaged" not in errors
    memory.rm(url, recursive=True)


def test_only_members_lend(tmp_path):
    archive = archived(tmp_path, {"other.safetensors": model(seed=5)})
    hans.save_file(tensors(), archive / "stray.hans")
    hans.compress_file(make(tmp_path / "guest", series(1)), archive / "guest")
    files = series(3) | {".old.0123abcd.hans-partial/model.safetensors": model(1)}
    archived(tmp_path, files)
    assert set().union(*lenders(archive).values()) <= series(3).keys()
    (lender,) = lenders(archive)["0/model.safetensors"] or {"0/model.safetensors"}
    remove_members(archive, [lender], ONE)
    assert set().union(*lenders(archive).values()) <= series(3).keys()
    assert_holds(archive, {name: data for name, data in files.items() if name != lender})


@pytest.mark.parametrize("pair", [("a", "a.hans"), ("a.hans", "a"), ("A", "a"), ("a", "A")])
def test_remove_takes_no_namesake_however_often_it_is_repeated(tmp_path, pair):
    files = {f"{name}/model.safetensors": model(step) for step, name in enumerate(pair)}
    archive = archived(tmp_path, files)
    if len(list(archive.glob("*/"))) < 2:
        pytest.skip("this file system ignores case")
    remove_members(archive, pair[:1], ONE)
    with pytest.raises(hans.ParameterError, match="no member"):
        remove_members(archive, pair[:1], ONE)
    assert whole(archive) == without(files, pair[0])


def test_remove_refuses_a_name_that_means_two_files(tmp_path):
    archive = archived(tmp_path, {"a.bin": b"plain", "a.bin.hans": b"packed"})
    with pytest.raises(hans.ParameterError, match="two members"):
        remove_members(archive, ["a.bin.hans"], ONE)
    remove_members(archive, ["a.bin.hans.hans"], ONE)
    assert whole(archive) == {"a.bin": b"plain"}


def test_remove_finds_a_member_that_a_copy_respelt(tmp_path):
    archive = archived(tmp_path, {"Up/model.safetensors": model(), "b.bin": b"b"})
    os.rename(archive / "Up", archive / "up")
    remove_members(archive, ["Up"], ONE)
    assert whole(archive) == {"b.bin": b"b"}


def test_a_path_is_compared_as_the_disk_spells_it(tmp_path):
    make(tmp_path, {"Base/\u00e9": b""})
    (expected,) = tmp_path.glob("*/*")
    assert as_on_disk(tmp_path, tmp_path / "base/E\u0301") == expected
    assert as_on_disk(tmp_path, tmp_path / "base/other") == tmp_path / "Base/other"


def resharded(room):
    member = root_of(room / "archive")
    (room / "source" / member / "model.safetensors").unlink()
    make(room / "source", shards := {f"{member}/{name}": data for name, data in SHARDS.items()})
    return without(series(3), member) | shards


def test_old_weights_do_not_stay_beside_their_successors(archive, tmp_path):
    before, files = listing(archive), resharded(tmp_path)
    with pytest.raises(FileExistsError, match="taken for the new weights"):
        archived(tmp_path, {})
    assert listing(archive) == before
    with pytest.warns(UserWarning, match="went with the model"):
        assert whole(archived(tmp_path, {}, overwrite=True)) == files


def test_a_source_within_the_archive_is_kept_once_it_lends(tmp_path, hans_):  # noqa: F811
    archive = archived(tmp_path, series(1))
    make(archive / "0", {"next.safetensors": model(1)})
    assert hans_("compress --solid --rm archive/0 -o archive")[0] == 2
    assert_holds(archive, series(1) | {"next.safetensors": model(1)})


def test_a_damaged_base_is_mended_from_its_source(archive, tmp_path):
    lender = archive / root_of(archive) / "model.safetensors.hans"
    shutil.rmtree(tmp_path / "source" / borrower_of(archive))
    lender.write_bytes((data := lender.read_bytes())[:5000] + bytes([data[5000] ^ 1]) + data[5001:])
    before = listing(archive)
    with pytest.raises(hans.CorruptDataError):
        archived(tmp_path, {}, overwrite=True)
    assert listing(archive) == before
    lender.unlink()
    assert whole(archived(tmp_path, {})) == series(3)
