"""A folder within a compressed folder is checked against the manifest above it."""

import pytest

import hans
from tests.files.folder_helpers import MANIFEST, cache, listing, make, sharded

UNET = sharded(1)
FIRST, SECOND = (f"{name}.hans" for name in UNET if name != "config.json")


@pytest.fixture
def part(tmp_path):
    entries = {f"unet/{name}": data for name, data in UNET.items()} | {"unet2/lost.txt": b"lost"}
    hans.compress_file(make(tmp_path / "plain", entries), tmp_path / "packed")
    (tmp_path / "packed/unet2/lost.txt").unlink()
    return tmp_path / "packed/unet"


def test_a_part_restores_whatever_the_rest_has_lost(part, tmp_path):
    make(part, {"config.json": b"edited"})
    with pytest.warns(UserWarning, match=r"changed since it was compressed: config\.json"):
        hans.decompress_file(part, tmp_path / "back")
    assert listing(tmp_path / "back") == UNET | {"config.json": b"edited"}


def test_a_part_that_lost_a_shard_gives_the_rest_and_fails(part, tmp_path):
    (part / FIRST).unlink()
    with pytest.raises(hans.CorruptDataError, match=f"{FIRST} is missing"):
        hans.decompress_file(part, tmp_path / "back")
    assert (tmp_path / "back" / SECOND.removesuffix(".hans")).exists()


def test_a_damaged_manifest_above_costs_no_file(part, tmp_path):
    make(part.parent, {MANIFEST: b"{"})
    with pytest.raises(hans.CorruptDataError, match="is damaged or was edited"):
        hans.decompress_file(part, tmp_path / "back")
    assert listing(tmp_path / "back").items() >= UNET.items()


def test_a_wrong_shard_in_a_part_fails(part, tmp_path):
    (part / FIRST).write_bytes((part / SECOND).read_bytes())
    with pytest.raises(hans.CorruptDataError, match="not the file that the folder's manifest lists"):
        hans.decompress_file(part, tmp_path / "back")


def test_a_snapshot_restores_from_a_compressed_cache(tmp_path):
    hans.compress_file(make(tmp_path / "plain", cache()), tmp_path / "packed")
    hans.decompress_file(tmp_path / "packed/snapshots/r2", tmp_path / "back")
    expected = {"model.safetensors": cache()["blobs/aa"], "config.json": cache()["blobs/bb"]}
    assert listing(tmp_path / "back") == expected
