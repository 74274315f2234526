import json

import numpy as np
import pytest

import hans
from tests.helpers import LEVELS, assert_same, run_python, weights

zarr = pytest.importorskip("zarr", "3.1", reason="zarr 3 needs Python 3.11")

from hans.integrations.zarr import HansCodec  # noqa: E402

X = weights((300, 257), np.float32)
BY_NAME = {"name": "hans", "configuration": {"level": "small"}}


def stored_size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "i8", "u1", "?", "M8[s]"])
def test_dtypes_and_ragged_chunks(tmp_path, dtype, level):
    x = (X * 1000).astype("i8" if dtype in ("u1", "M8[s]") else "f4").astype(dtype)
    zarr.create_array(tmp_path, data=x, chunks=(128, 100), compressors=HansCodec(level=level))
    assert_same(zarr.open_array(tmp_path)[:], x)


@pytest.mark.parametrize(
    "options",
    [
        {"shards": (200, 200)},
        {"filters": [{"name": "transpose", "configuration": {"order": (1, 0)}}]},
        {"serializer": {"name": "bytes", "configuration": {"endian": "big"}}},
        {"compressors": [{"name": "crc32c"}, BY_NAME]},
        {"zarr_format": 2, "compressors": {"id": "hans"}},
        {"zarr_format": 2, "compressors": {"id": "hans"}, "order": "F"},
    ],
)
def test_other_layouts_and_partial_writes(tmp_path, options):
    options = {"compressors": BY_NAME, **options}
    array = zarr.create_array(tmp_path, shape=X.shape, dtype=X.dtype, chunks=(100, 50), **options)
    expected = X.copy()
    array[:] = X
    array[90:110, 3] = expected[90:110, 3] = 7
    assert_same(zarr.open_array(tmp_path)[:], expected)


def test_strings_and_scalars(tmp_path):
    zarr.create_array(tmp_path / "s", shape=(2,), dtype=str, compressors=BY_NAME)[:] = ["a", "bcd"]
    zarr.create_array(tmp_path / "x", shape=(), dtype="f4", compressors=BY_NAME)[()] = 1.5
    assert zarr.open_array(tmp_path / "s")[:].tolist() == ["a", "bcd"]
    assert zarr.open_array(tmp_path / "x")[()] == 1.5


def test_chunks_are_typed_frames_smaller_than_the_defaults(tmp_path):
    zarr.create_array(tmp_path / "ours", data=X, chunks=X.shape, compressors=BY_NAME)
    zarr.create_array(tmp_path / "zstd", data=X, chunks=X.shape)
    assert stored_size(tmp_path / "ours") < 0.92 * stored_size(tmp_path / "zstd")
    assert json.loads((tmp_path / "ours/zarr.json").read_text())["codecs"][-1] == BY_NAME
    chunk = tmp_path / "ours/c/0/0"
    assert_same(hans.decompress(chunk.read_bytes()), X)
    code = "import sys, zarr; print(float(zarr.open_array(sys.argv[1])[5, 6]))"
    assert float(run_python(code, tmp_path / "ours")) == X[5, 6]
    chunk.write_bytes(chunk.read_bytes()[:-1])
    with pytest.raises(hans.CorruptDataError, match="truncated"):
        zarr.open_array(tmp_path / "ours")[:]


def test_bad_configurations_are_explained():
    with pytest.raises(hans.ParameterError, match="level"):
        HansCodec(level="best")
    with pytest.raises(hans.ParameterError, match="zstd"):
        HansCodec.from_dict({"name": "zstd"})
    with pytest.raises(hans.UnsupportedFormatError, match="future"):
        HansCodec.from_dict({"name": "hans", "configuration": {"future": 1}})


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarray_on_a_dask_cluster(tmp_path):
    import dask.array
    import xarray
    from distributed import Client, LocalCluster

    data = xarray.Dataset({"x": (("row", "column"), dask.array.from_array(X, chunks=(100, 257)))})
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=2, **loopback) as cluster, Client(cluster) as client:
        assert set(client.run(lambda dask_worker: dask_worker.http_server.address).values()) == {"127.0.0.1"}
        for zarr_format, compressor in ((3, BY_NAME), (2, {"id": "hans"})):
            path = tmp_path / str(zarr_format)
            data.to_zarr(path, zarr_format=zarr_format, encoding={"x": {"compressors": [compressor]}})
            assert_same(xarray.open_zarr(path).x.compute().values, X)
            assert_same(dask.array.from_zarr(str(path / "x")).compute(), X)
            assert stored_size(path) < 0.86 * X.nbytes
