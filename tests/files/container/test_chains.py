"""A base that is a delta, given with its own bases."""

import inspect
import io
import os
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

import hans
from hans.files.container import in_place, records
from tests.files.bases_helpers import plain, restored, run, version  # noqa: F401
from tests.files.helpers import snapshot

CHAIN = ["s0", "s1.hans", "s2.hans"]
FLAGS = " ".join(f"--base {link}" for link in CHAIN)


@pytest.fixture(autouse=True)
def steps(run):  # noqa: F811
    Path("s0").write_bytes(plain(0))
    for step in (1, 2, 3):
        hans.compress_file(io.BytesIO(plain(step)), f"s{step}.hans", base=CHAIN[:step])


def as_files(chain):
    return [io.BytesIO(link) for link in chain]


def chain_of(models, **options):
    chain = []
    for tensors in models:
        chain.append(hans.save(tensors, base=as_files(chain) or None, **options))
    return chain


def test_every_reader_takes_a_chain():
    expected = version(3)["w"]
    assert restored("s3.hans", CHAIN) == restored("s3.hans", tuple(map(Path, CHAIN))) == plain(3)
    assert (hans.load_file("s3.hans", base=[version(0), *CHAIN[1:]])["w"] == expected).all()
    files = as_files(Path(link).read_bytes() for link in CHAIN)
    assert (hans.load(Path("s3.hans").read_bytes(), base=files)["w"] == expected).all()
    with hans.safe_open("s3.hans", base=CHAIN) as file:
        assert (file.get_slice("w")[5:9, ::3] == expected[5:9, ::3]).all()
    with hans.open("s3.hans", base=CHAIN) as file:
        assert file.read() == plain(3)
    with hans.restored("s3.hans", base=CHAIN) as path:
        assert Path(path).read_bytes() == plain(3)


def test_a_chain_stands_for_what_it_restores_to():
    with hans.open("s4.hans", "wb", base=[*CHAIN, "s3.hans"]) as file:
        file.write(plain(4))
    assert restored("s4.hans", io.BytesIO(plain(3))) == plain(4)
    assert os.path.getsize("s4.hans") < 0.7 * len(hans.save(version(4)))
    Path("whole").write_bytes(plain(2))
    assert restored("s4.hans", [*CHAIN[:2], "whole", "s3.hans"]) == plain(4)


def test_the_command_repeats_its_flag(run):  # noqa: F811
    assert run(f"verify s3.hans {FLAGS} -q") == (0, "", "")
    assert run(f"decompress s3.hans {FLAGS} -q") == (0, "", "")
    assert Path("s3").read_bytes() == plain(3)
    assert run(f"run s3.hans {FLAGS} -q -- cmp s3 {{}}")[0] == 0
    assert run(f"compress s3 {FLAGS} -o again --rm -q") == (0, "", "")
    assert Path("again").read_bytes() == Path("s3.hans").read_bytes()
    assert (
        run(f"compress s3.hans {FLAGS.replace('--', '--old-')} --base s0 --base s1.hans -o moved -q")[0] == 0
    )
    assert restored("moved", CHAIN[:2]) == plain(3)
    status, _, errors = run("verify s3.hans --base s0 --base s2.hans")
    assert status == 4
    assert "'s1.hans', so that link is missing" in errors


def test_folders_may_be_sharded_anew_at_each_link():
    chain, names = [], ("a", "b", "c")
    for step, shards in enumerate([["abc"], ["a", "bc"], ["ab", "c"], ["a", "b", "c"]]):
        Path(f"c{step}").mkdir()
        for shard in shards:
            tensors = {name: version(step, names)[name] for name in shard}
            safetensors.numpy.save_file(tensors, f"c{step}/{shard}.safetensors")
        hans.compress_file(f"c{step}", f"c{step}.hans", base=chain or None)
        chain.append(f"c{step}.hans")
    hans.decompress_file(chain[-1], "back", base=chain[:-1])
    assert snapshot(Path("back")) == snapshot(Path("c3"))
    with pytest.raises(hans.MismatchError, match=r"'c1\.hans', so that link is missing"):
        hans.decompress_file(chain[-1], "other", base=chain[:3:2])
    with pytest.raises(hans.MismatchError, match=r"'c1\.hans', is missing"):
        hans.decompress_file(chain[-1], "other", base=chain[2])
    with pytest.raises(hans.ParameterError, match="part of the base"):
        hans.compress_file("c3", chain[1], base=chain[:3], overwrite=True)


@pytest.mark.parametrize(
    ("chain", "words"),
    [
        (CHAIN[::-1], r"wrong order, since its own base, 's1\.hans', comes later"),
        (["s0", "s2.hans", "s1.hans"], r"s2\.hans was not compressed against the base s0 .* wrong order"),
        (["s0", "s2.hans"], r"names its base as 's1\.hans', so that link is missing"),
        (CHAIN[1:], "its own base, 's0', is missing"),
        (
            ["other/s0", *CHAIN[1:]],
            r"s1\.hans was not compressed against the base other/s0 .* the wrong link",
        ),
        ([version(9), *CHAIN[1:]], r"s1\.hans was not compressed against the base mapping"),
    ],
)
def test_a_broken_chain_is_explained_and_nothing_is_written(chain, words):
    Path("other").mkdir()
    Path("other/s0").write_bytes(plain(9))
    before = snapshot(Path())
    for call in (
        lambda: hans.load_file("s3.hans", base=chain),
        lambda: hans.decompress_file("s3.hans", "out", base=chain),
        lambda: hans.save_file(version(4), "out", base=chain),
    ):
        with pytest.raises(hans.MismatchError, match=words):
            call()
    assert snapshot(Path()) == before


def test_a_chain_that_stops_short_or_is_damaged_names_the_link():
    with pytest.raises(hans.MismatchError, match=r"names its base as 's2\.hans'"):
        hans.load_file("s3.hans", base=CHAIN[:2])
    data = bytearray(Path("s1.hans").read_bytes())
    data[len(data) // 2] ^= 1
    Path("s1.hans").write_bytes(data)
    with pytest.raises(hans.CorruptDataError, match=r"s1\.hans"):
        hans.load_file("s3.hans", base=CHAIN)


@pytest.mark.parametrize(
    ("base", "words"), [([], "empty list"), (["s0", None], "link 2"), ([CHAIN], "link 1")]
)
def test_what_is_no_chain_is_refused(base, words):
    with pytest.raises(hans.ParameterError, match=words):
        hans.save(version(4), base=base)


def test_shards_are_no_chain():
    shards = [io.BytesIO(plain(0, names=(name,))) for name in "ab"]
    with pytest.warns(UserWarning, match="For a model in shards, give its folder"):
        hans.save(version(1, "ab"), base=shards)


@pytest.mark.parametrize("link", CHAIN)
def test_every_link_is_guarded(run, link):  # noqa: F811
    Path("s3").write_bytes(plain(3))
    os.symlink(link, "alias")
    before = snapshot(Path())
    for call in (
        lambda: hans.save_file(version(4), link, base=CHAIN),
        lambda: hans.open("alias", "wb", base=CHAIN),
        lambda: hans.compress_file(link, "out", base=CHAIN),
        lambda: hans.decompress_file("s3.hans", link, base=CHAIN, overwrite=True),
        lambda: hans.compress_file("s3.hans", link, old_base=CHAIN, overwrite=True),
        lambda: hans.compress_file(link, "out", old_base=CHAIN[:1], base=CHAIN),
    ):
        with pytest.raises(hans.ParameterError, match="part of the base"):
            call()
    for line in (
        f"compress s3 -f -o {link}",
        f"compress {link} --rm -o out",
        f"decompress {link} --rm -o out",
    ):
        assert "part of the base" in run(f"{line} {FLAGS}")[2]
    assert snapshot(Path()) == before


def test_an_early_link_may_not_change_meanwhile():
    class Meddler(io.BytesIO):
        def write(self, data):
            if len(data) > 1000:
                Path("s0").write_bytes(plain(9))
            return super().write(data)

    with pytest.raises(hans.MismatchError, match="s0 changed while it was in use"):
        hans.save_file(version(4), Meddler(), base=CHAIN)


@pytest.fixture
def decoded(monkeypatch):
    """The sizes of all reads of a base, each of which is made to decode as much."""
    sizes, read_base = [], in_place.read_base

    def counted(*arguments):
        sizes.append(len(arguments[-1]))
        read_base(*arguments)

    monkeypatch.setattr(in_place, "read_base", counted)
    return sizes


def test_a_hundred_links_are_each_decoded_once_without_recursion(decoded):
    models = [version(step, shape=(8, 16)) for step in range(101)]
    chain = [hans.save(models[0]), *(hans.save(models[k + 1], base=models[k]) for k in range(100))]
    paths = [Path(f"link{number}") for number in range(101)]
    for path, link in zip(paths, chain, strict=True):
        path.write_bytes(link)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        tensors = hans.load_file(paths[-1], base=paths[:-1], threads=1)
    finally:
        sys.setrecursionlimit(limit)
    assert (tensors["w"] == models[-1]["w"]).all()
    assert decoded == [512] * 100


@pytest.mark.parametrize("threads", [1, 3])
def test_links_that_are_cut_differently_add_little_work(decoded, threads):
    """A tensor that grows, and changes type, has its records and segments elsewhere in each link."""
    whole = np.random.default_rng(0).integers(-999, 999, (3000, 250)).astype("f2")
    models = [{"w": whole[: 2200 + 61 * step].astype("f2" if step % 3 else "f4")} for step in range(13)]
    chain = [
        hans.save(new, base=old, level="fast") for old, new in zip([None, *models], models, strict=False)
    ]
    tensors = hans.load(chain[-1], base=as_files(chain[:-1]), threads=threads)
    assert (tensors["w"] == models[-1]["w"]).all()
    assert sum(decoded) < 1.5 * sum(model["w"].nbytes for model in models[1:])
    with hans.safe_open(io.BytesIO(chain[-1]), base=as_files(chain[:-1]), threads=threads) as file:
        for row in (2100, 7, 1311):
            assert (file.get_slice("w")[row : row + 3] == whole[row : row + 3]).all()


def test_tensors_may_come_and_go_and_be_tied():
    a, b = version(0, "ab").values()
    models = [{"a": a}, {"a": a + 1e-5, "b": a + 1e-5}, {"b": a + 2e-5, "c": b}, {"b": a, "c": b + 1e-5}]
    chain = chain_of(models)
    loaded = hans.load(chain[-1], base=as_files(chain[:-1]))
    assert all((loaded[name] == x).all() for name, x in models[-1].items())


def write_gguf(path, weights, kind):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("w", gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path).read_bytes()


def test_quantised_blocks_are_predicted_from_a_chain_and_may_be_a_link():
    kinds, chain = gguf.GGMLQuantizationType, []
    weights = version(0, shape=(1100, 512))["w"].astype("f2").astype("f4")  # two records of blocks
    retouched = np.concatenate([-weights[:1], weights[1:]])
    links = [(weights, kinds.F32), (weights, kinds.F16), (weights, kinds.Q8_0), (retouched, kinds.Q8_0)]
    for number, (values, kind) in enumerate(links):
        original = write_gguf(f"{number}.gguf", values, kind)
        hans.compress_file(f"{number}.gguf", f"{number}.hans", base=chain or None, level="fast")
        assert number == 0 or os.path.getsize(f"{number}.hans") < len(original) / 10
        assert restored(f"{number}.hans", chain or None) == original
        chain.append(f"{number}.hans")
    blocks = Path("2.hans").read_bytes()
    assert blocks[5] & records.HAS_BLOCKS
    assert restored("2.hans", {"w": weights}) == Path("2.gguf").read_bytes()
    with pytest.raises(hans.MismatchError, match=r"2\.hans was not compressed against the base mapping"):
        restored("3.hans", [{"w": -weights}, "2.hans"])
    with hans.safe_open("3.hans", base=chain[:3]) as file:
        assert (file.get_slice("w")[549:552] == gguf.quantize(retouched[549:552], kinds.Q8_0)).all()
