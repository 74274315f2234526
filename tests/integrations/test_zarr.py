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


def test_the_synchronous_path_needs_no_event_loop_and_writes_the_same(tmp_path):
    from zarr.core.buffer import default_buffer_prototype

    codec, prototype = HansCodec(), default_buffer_prototype()
    array = zarr.create_array(tmp_path, data=X, chunks=X.shape, compressors=codec)
    config = zarr.core.array_spec.ArrayConfig.from_dict({})
    spec = zarr.core.array_spec.ArraySpec(X.shape, array.metadata.data_type, 0, config, prototype)
    chunk = codec._encode_sync(prototype.buffer.from_bytes(X.tobytes()), spec)
    assert chunk.to_bytes() == (tmp_path / "c/0/0").read_bytes()
    assert codec._decode_sync(chunk, spec).to_bytes() == X.tobytes()


@pytest.mark.parametrize("shards", [None, (200, 200)])
def test_zarrs_synchronous_pipeline_takes_the_codec(tmp_path, shards, monkeypatch):
    if not hasattr(zarr.core.codec_pipeline, "FusedCodecPipeline"):
        pytest.skip("this zarr has no synchronous pipeline")
    monkeypatch.setattr(HansCodec, "_encode_single", None)
    monkeypatch.setattr(HansCodec, "_decode_single", None)
    with zarr.config.set({"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}):
        zarr.create_array(tmp_path, data=X, chunks=(100, 50), shards=shards, compressors=BY_NAME)
        assert_same(zarr.open_array(tmp_path)[:], X)


def test_max_output_size_is_obeyed_and_not_stored(tmp_path):
    array = zarr.create_array(tmp_path, data=X, chunks=X.shape, compressors=HansCodec(max_output_size=99))
    with pytest.raises(hans.ParameterError, match="max_output_size=99"):
        array[:]
    assert json.loads((tmp_path / "zarr.json").read_text())["codecs"][-1]["configuration"] == {
        "level": "fast"
    }
    assert_same(zarr.open_array(tmp_path)[:], X)
    with pytest.raises(hans.ParameterError, match="max_output_size"):
        HansCodec(max_output_size=-1)


@pytest.mark.parametrize(("zarr_format", "compressor"), [(3, BY_NAME), (2, {"id": "hans"})])
def test_a_reader_sets_the_limit_in_zarrs_configuration(tmp_path, zarr_format, compressor):
    zarr.create_array(tmp_path, data=X, chunks=X.shape, zarr_format=zarr_format, compressors=compressor)
    key = "codec_pipeline.max_decompressed_nbytes"
    with zarr.config.set({key: X.nbytes}):
        assert_same(zarr.open_array(tmp_path)[:], X)
    with zarr.config.set({key: X.nbytes - 1}), pytest.raises(hans.ParameterError, match=key):
        zarr.open_array(tmp_path)[:]


def test_a_chunk_larger_than_its_array_says_is_not_decoded(tmp_path):
    pytest.importorskip("zarr.core.decode_limit", reason="this zarr does not tell codecs the size")
    zarr.create_array(tmp_path, data=X[0], compressors=BY_NAME)
    (tmp_path / "c/0").write_bytes(hans.compress(X))
    with pytest.raises(hans.ParameterError, match=f"more than the {X[0].nbytes} that the array's metadata"):
        zarr.open_array(tmp_path)[:]


def test_an_option_that_may_be_skipped():
    assert HansCodec.from_dict({"name": "hans", "configuration": {"_note": 1}}) == HansCodec()


@pytest.mark.parametrize("name", ["bfloat16", "int1", "float8_e5m3fnu", "complex32", "bcomplex32"])
def test_types_of_ml_dtypes_round_trip_or_are_refused_by_zarr(tmp_path, name):
    x = np.frombuffer(X.tobytes(), getattr(pytest.importorskip("ml_dtypes", "0.7"), name))
    try:
        zarr.create_array(tmp_path / "plain", data=x)
    except ValueError:
        with pytest.raises(ValueError, match="data type"):
            zarr.create_array(tmp_path / "ours", data=x, compressors=BY_NAME)
    else:
        zarr.create_array(tmp_path / "ours", data=x, compressors=BY_NAME)
        assert_same(zarr.open_array(tmp_path / "ours")[:], zarr.open_array(tmp_path / "plain")[:])
