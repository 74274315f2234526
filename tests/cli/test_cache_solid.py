"""The cache's models borrow from each other, and the Hub's library can still remove any of them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.cli.test_cache import assert_whole, disk_use, hans_, mock, state  # noqa: F401
from tests.cli.test_hub import hub, huggingface_hub  # noqa: F401
from tests.files.bases_helpers import run  # noqa: F401
from tests.files.helpers import packed
from tests.files.solid.helpers import model

MODELS = {f"owner/m{step}": {"model.safetensors": model(step, shape=(128, 128))} for step in range(5)}
ALONE = len(packed(MODELS["owner/m0"]["model.safetensors"]))


@pytest.fixture
def command(hans_):  # noqa: F811
    return hans_


@pytest.fixture
def snapshots(mock, command):  # noqa: F811
    for name, files in MODELS.items():
        mock.push(name, files)
    return {name: Path(huggingface_hub.snapshot_download(name)) for name in MODELS}


def test_there_and_back(snapshots, command):
    before = state()
    assert command("cache compress owner/m0 owner/m1")[0] == command("cache compress")[0] == 0
    assert disk_use() < 3.2 * ALONE
    listed = [json.loads(line)["bytes"] for line in command("cache list --json")[1].splitlines()]
    assert sum(listed) == pytest.approx(disk_use(), abs=3000)
    for name, snapshot in snapshots.items():
        assert_whole(snapshot, MODELS[name])
    Path("expected").write_bytes(MODELS["owner/m4"]["model.safetensors"])
    assert command("run owner/m4 -- cmp expected {}/model.safetensors")[0] == 0
    assert (command("cache restore")[0], state()) == (0, before)


@pytest.mark.parametrize("kept", ["owner/m0", "owner/m4"])
def test_a_model_outlives_its_bases_and_is_then_coded_anew(snapshots, command, kept):
    command("cache compress")
    gone = [snapshot.name for name, snapshot in snapshots.items() if name != kept]
    huggingface_hub.scan_cache_dir("cache").delete_revisions(*gone).execute()
    assert_whole(snapshots[kept], MODELS[kept])
    assert json.loads(command("cache list --json")[1])["bytes"] > 1.3 * ALONE
    assert command("cache compress")[0] == 0
    assert_whole(snapshots[kept], MODELS[kept])
    assert disk_use() < 1.02 * ALONE
    assert not list(Path("cache").glob("*/hans-*"))


def test_a_base_can_be_restored_or_deleted_by_hand(snapshots, command):
    command("cache compress")
    assert command("cache restore owner/m2")[0] == 0
    shutil.rmtree(snapshots.pop("owner/m1").parents[1])
    for name, snapshot in snapshots.items():
        assert_whole(snapshot, MODELS[name])


def test_a_damaged_base_is_mended_for_all_by_one_download(snapshots, command):
    command("cache compress")
    base = max(snapshots, key=lambda name: (snapshots[name] / "model.safetensors.hans").stat().st_size)
    os.truncate(snapshots[base] / "model.safetensors.hans", 999)
    huggingface_hub.hf_hub_download(base, "model.safetensors")
    assert command("cache compress")[0] == 0
    for name, snapshot in snapshots.items():
        assert_whole(snapshot, MODELS[name])


def test_what_a_removed_revision_had_lent_goes_at_the_next_run(mock, command):  # noqa: F811
    mock.push(
        "owner/m", {f"{name[-1]}.safetensors": files["model.safetensors"] for name, files in MODELS.items()}
    )
    old = Path(huggingface_hub.snapshot_download("owner/m"))
    mock.push("owner/m", {"config.json": b"{}"})
    huggingface_hub.snapshot_download("owner/m")
    command("cache compress")
    huggingface_hub.scan_cache_dir("cache").delete_revisions(old.name).execute()
    assert command("cache compress")[0] == 0
    assert not [*Path("cache").rglob("*.hans"), *Path("cache").glob("*/hans-*")]


def test_without_solid_each_file_stands_alone(snapshots, command):
    assert command("cache compress --no-solid")[0] == 0
    for name, snapshot in snapshots.items():
        assert (snapshot / "model.safetensors.hans").read_bytes() == packed(MODELS[name]["model.safetensors"])
