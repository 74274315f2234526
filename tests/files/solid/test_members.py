"""A member is read like any other model, and an archive that is damaged or crafted is refused."""

import io
import json
import os
import shutil
import sys

import numpy as np
import pytest
import safetensors.numpy

import hans
from hans.codec import checksum
from hans.files.container import lenders as lenders_module
from hans.files.container import records
from hans.files.container.loans import chunk_checks
from tests import reference
from tests.files import forged
from tests.files.bases_helpers import run  # noqa: F401
from tests.files.folder_helpers import MANIFEST, listing, make
from tests.files.helpers import packed
from tests.files.solid.helpers import archived, assert_holds, depth, lenders, model, original, series, tensors
from tests.golden.makers import solid as golden
from tests.reference.features import LOAN_FEATURES

WIDE = {"shape": (200, 256)}
FILES = series(3, **WIDE) | {"twin/model.safetensors": model(2, names=("x", "y"), **WIDE)}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return archived(tmp_path_factory.mktemp("solid"), FILES)


@pytest.fixture
def archive(made, tmp_path):
    return shutil.copytree(made, tmp_path / "archive")


@pytest.fixture
def hans_(run):  # noqa: F811
    return run


def root_of(archive):
    (root,) = (name for name, its in lenders(archive).items() if not its)
    return root


@pytest.mark.parametrize("name", FILES)
def test_every_reader_finds_the_lenders(made, name):
    path, expected = made / f"{name}.hans", safetensors.numpy.load(FILES[name])
    np.testing.assert_equal(hans.load_file(path), expected)
    with path.open("rb") as file, hans.safe_open(file) as opened:
        for key, x in expected.items():
            np.testing.assert_equal(opened.get_slice(key)[63:66, 5:9], x[63:66, 5:9])
            np.testing.assert_equal(opened.get_compressed(key).decompress(), x)
    with hans.open(path) as file:
        assert (file.seek(70_001), file.read(99_999)) == (70_001, FILES[name][70_001:170_000])
    with hans.restored(path.parent) as folder:
        assert (folder / "model.safetensors").read_bytes() == FILES[name]
    assert hans.load(hans.save(expected, base=path.parent), base=path).keys() == expected.keys()


def test_the_commands_take_a_member(archive, hans_, tmp_path):
    assert hans_("decompress archive/twin")[0] == hans_("verify archive/twin")[0] == 0
    assert listing(tmp_path / "twin") == {"model.safetensors": FILES["twin/model.safetensors"]}
    assert hans_("run archive/twin -- cmp {}/model.safetensors twin/model.safetensors")[0] == 0
    listed = map(json.loads, hans_("info archive --json")[1].splitlines())
    assert {each["input"][8:-5]: {name[:-5] for name in each["depends_on"]} for each in listed} == lenders(
        archive
    )
    (lender,) = lenders(archive)["twin/model.safetensors"]
    assert hans_("info archive")[1].splitlines()[-1].split()[:2] == [
        "twin/model.safetensors.hans",
        f"{lender}.hans",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts descriptors in /proc")
def test_lenders_are_closed_with_their_borrower_and_need_not_stay_open(archive, monkeypatch):
    before = len(os.listdir("/proc/self/fd"))
    with hans.safe_open(archive / "twin/model.safetensors.hans") as opened:
        opened.get_tensors()
    assert len(os.listdir("/proc/self/fd")) == before
    monkeypatch.setattr(lenders_module, "_MAX_OPEN", 0)
    assert_holds(archive, FILES)


def test_a_reader_keeps_its_lenders_while_they_are_removed(archive, hans_):
    with hans.safe_open(archive / "twin/model.safetensors.hans") as opened:
        assert hans_("remove archive 0 1 2")[0] == 0
        np.testing.assert_equal(opened.get_tensor("x"), tensors(2, **WIDE)["a"])


def test_an_archive_of_links_as_the_hub_would_hold_it(archive, tmp_path):
    stored = listing(archive)
    blobs = {f"blobs/{number}": data for number, data in enumerate(stored.values())}
    links = {
        f"snapshot/{name}": str(tmp_path / "hub" / blob) for name, blob in zip(stored, blobs, strict=True)
    }
    assert_holds(make(tmp_path / "hub", blobs | links) / "snapshot", FILES)


def test_an_archive_at_a_url(archive, tmp_path):
    fsspec = pytest.importorskip("fsspec")
    fsspec.filesystem("memory").put(str(archive), url := f"memory://{tmp_path.name}", recursive=True)
    hans.decompress_file(url, tmp_path / "back")
    assert listing(tmp_path / "back") == FILES
    with pytest.raises(hans.MismatchError, match="restore the whole archive"):
        hans.load_file(f"{url}/twin/model.safetensors.hans")


def test_a_member_by_itself_says_what_it_lacks(archive, tmp_path):
    path = shutil.copy(archive / "twin/model.safetensors.hans", tmp_path)
    with pytest.raises(hans.CorruptDataError, match="in no solid archive"):
        hans.load_file(path)
    with pytest.raises(hans.MismatchError, match="by its path in the archive"):
        hans.load((archive / "twin/model.safetensors.hans").read_bytes())


def test_verify_names_what_a_deleted_member_took_along(archive, hans_, tmp_path):
    (archive / f"{(root := root_of(archive))}.hans").unlink()
    status, out, errors = hans_("verify archive --json")
    found = json.loads(out)
    assert (status, found["missing_files"]) == (3, [f"{root}.hans"])
    assert set(found["lost_files"]) == {f"{name}.hans" for name in FILES.keys() - {root}}
    assert f"without {root}.hans, these cannot be restored whole: " in errors
    hans.compress_file(make(tmp_path / "source", FILES), archive, solid=True)
    assert hans_("verify archive")[0] == 0


def test_another_file_under_a_lenders_name_is_noticed_by_the_least_read(archive, hans_):
    for name, its in lenders(archive).items():
        for path in (archive / f"{lender}.hans" for lender in its):
            kept = path.read_bytes()
            path.write_bytes(packed(model(seed=9, **WIDE)))
            with hans.safe_open(archive / f"{name}.hans") as opened, pytest.raises(hans.HansError):
                opened.get_slice(opened.keys()[0])[7, :1]
            with pytest.raises(hans.CorruptDataError, match="name"):
                original(archive / f"{name}.hans")
            assert hans_("verify archive")[0] == 3
            path.write_bytes(kept)


def test_a_damaged_index_costs_no_data(archive):
    path = archive / "twin/model.safetensors.hans"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(hans.CorruptDataError):
        hans.decompress_file(path, out := io.BytesIO())
    assert out.getvalue() == FILES["twin/model.safetensors"]


DATA = bytes(range(256))


def repeating(key, *listed, data=DATA, pieces=1):
    payload = chunk_checks(memoryview(data))
    entry = records.Kind.REPEAT, records.base_note(key, 0), len(data), checksum(payload), payload
    return forged.container([entry] * pieces, records.HAS_LENDERS, lenders=listed or [key.partition("\0")[0]])


@pytest.mark.parametrize(
    ("key", "listed", "problem"),
    [
        ("../outside.hans\x000", [], "within an archive"),
        ("../outside.hans\x000", ["inside.hans"], "none of its lenders"),
        ("/outside.hans\x000", ["inside.hans"], "none of its lenders"),
        ("\ud800.hans\x000", [], "within an archive"),
        ("inside.hans\x000", ["other.hans"], "none of its lenders"),
        ("link.hans\x000", [], "leads out of"),
        ("up/outside.hans\x000", [], "leads out of"),
        ("pipe.hans\x000", [], "missing"),
        ("x" * 300 + ".hans\x000", [], "missing"),
        ("crafted.hans\x000", [], "in a circle"),
        ("back.hans\x000", [], "in a circle"),
        ("inside.hans\x001", [], "truncated"),
        ("inside.hans\x00" + "9" * 19, [], "truncated"),
        ("inside.hans\x000\x00int8\x00float32", [], "upgrade"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_crafted_archive_neither_leaves_its_folder_nor_loops(tmp_path, key, listed, problem):
    (tmp_path / "outside.hans").write_bytes(packed(DATA))
    files = {MANIFEST: b"", "inside.hans": packed(DATA), "link.hans": "../outside.hans", "up": ".."}
    files |= {"back.hans": repeating("crafted.hans\x000"), "sound.hans": repeating("inside.hans\x000")}
    archive = make(tmp_path / "archive", files | {"crafted.hans": repeating(key, *listed)})
    os.mkfifo(archive / "pipe.hans")
    assert original(archive / "sound.hans") == DATA
    with pytest.raises(hans.HansError, match=problem), hans.open(archive / "crafted.hans") as file:
        file.read()
    with pytest.raises(hans.HansError):
        original(archive / "crafted.hans")


def test_loans_cannot_multiply_without_end(tmp_path):
    files = {MANIFEST: b"", "0.hans": packed(bytes(2048))}
    files["1.hans"] = repeating("0.hans\x000", data=bytes(4), pieces=512)
    files["2.hans"] = repeating("1.hans\x000", data=bytes(2048))
    with pytest.raises(hans.CorruptDataError, match="past a limit"):
        original(make(tmp_path, files) / "2.hans")


def test_the_golden_archive(tmp_path):
    hans.decompress_file(golden.FOLDER, tmp_path / "back")
    with reference.features_met() as met:
        assert listing(tmp_path / "back") == reference.read_folder(golden.FOLDER) == golden.files()
    assert met >= LOAN_FEATURES
    assert depth(golden.FOLDER) >= 2


def test_the_reference_reads_todays_archives(tmp_path):
    assert reference.read_folder(archived(tmp_path, golden.files())) == golden.files()
