"""A stored folder with a manifest opens, in the library and in the reference decoder."""

import hashlib

import pytest

import hans
from tests import reference
from tests.golden.makers.listed_folder import FOLDER, LINKS, files

MANIFEST_SHA256 = "4d601c4da478117f84d22f9aa9d9d820caa7d87d36df16fab0bba5856f8872cd"


def test_the_sample_is_unchanged():
    assert hashlib.sha256((FOLDER / "hans-manifest.json").read_bytes()).hexdigest() == MANIFEST_SHA256


def test_the_reference_reads_it():
    assert reference.read_folder(FOLDER) == files() | LINKS


def test_the_library_restores_it(tmp_path):
    with pytest.warns(UserWarning, match="links that are gone"):
        hans.decompress_file(FOLDER, tmp_path)
    assert {name: (tmp_path / name).read_bytes() for name in files()} == files()
    assert list((tmp_path / "empty").iterdir()) == []
    for name, (kind, target) in LINKS.items():
        assert (tmp_path / name).samefile(tmp_path / target)
        assert (tmp_path / name).is_symlink() == (kind == "link")
