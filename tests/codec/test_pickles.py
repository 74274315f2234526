"""A pickle names modules and attributes, so moving or renaming one would strand it."""

import pickle

import hans
from tests.golden.pickles import ERRORS, FOLDER, TENSORS
from tests.helpers import assert_same


def test_tensors_pickled_by_the_first_release_load():
    loaded = pickle.loads((FOLDER / "tensors.pickle").read_bytes())
    assert loaded.keys() == TENSORS.keys()
    for name, x in TENSORS.items():
        assert type(loaded[name]) is hans.CompressedTensor
        assert_same(loaded[name].decompress(), x)
        assert_same(pickle.loads(pickle.dumps(loaded[name])).decompress(), x)


def test_errors_pickled_by_the_first_release_load():
    loaded = pickle.loads((FOLDER / "errors.pickle").read_bytes())
    assert [(type(error), str(error)) for error in loaded] == [
        (getattr(hans, name), "why") for name in ERRORS
    ]
