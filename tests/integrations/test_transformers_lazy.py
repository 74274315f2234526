"""from_pretrained decodes each tensor when transformers asks for it, and sooner only if it will be kept."""

import copy
import mmap
import sys
import weakref

import pytest
import torch
import transformers

import hans
from hans.files.reading import TensorSlice
from hans.integrations.transformers import from_pretrained, head_start
from tests.integrations.test_transformers_whole import edit_config, packed

pytestmark = pytest.mark.skipif(transformers.__version__ < "5", reason="version 4 takes whole tensors")
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture
def sharded(tmp_path):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=500, tie_word_embeddings=False, **SIZES)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path / "m", max_shard_size="70KB")
    return tmp_path / "m"


@pytest.fixture
def decoded(monkeypatch):
    """For each read, how many of the earlier results were still alive."""
    results, alive, read = [], [], TensorSlice.__getitem__

    def watched(self, index):
        alive.append(sum(result() is not None for result in results))
        results.append(weakref.ref(tensor := read(self, index)))
        return tensor

    monkeypatch.setattr(TensorSlice, "__getitem__", watched)
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")
    return alive


def test_converting_holds_one_stored_tensor_at_a_time(sharded, decoded):
    model = from_pretrained(packed(sharded), dtype=torch.float32)
    assert decoded == [0] * len(model.state_dict())
    expected = transformers.LlamaForCausalLM.from_pretrained(sharded, dtype=torch.float32)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_what_the_model_has_no_use_for_is_not_decoded(sharded, decoded):
    edit_config(sharded, dtype=None)  # so that the tensors are asked for theirs
    model = from_pretrained(packed(sharded), transformers.LlamaModel, num_hidden_layers=1)
    assert len(decoded) == len(model.state_dict())
    assert model.dtype == torch.bfloat16


def test_limit_is_on_all_shards_and_comes_before_any_decoding(sharded, decoded):
    with pytest.raises(hans.HansError, match="max_output_size"):
        from_pretrained(packed(sharded), max_output_size=150_000)
    assert decoded == []


@pytest.mark.parametrize("family", ["Llama", "Mixtral"])  # the second's experts are merged as they load
def test_damage_found_inside_transformers_keeps_its_error(tmp_path, family):
    config = getattr(transformers, f"{family}Config")(vocab_size=8, num_key_value_heads=2, **SIZES)
    getattr(transformers, f"{family}ForCausalLM")(config).save_pretrained(tmp_path / "m")
    file = packed(tmp_path / "m") / "model.safetensors.hans"
    data = bytearray(file.read_bytes())
    data[len(data) // 4] ^= 1
    file.write_bytes(data)
    with pytest.raises(hans.CorruptDataError):
        from_pretrained(file.parent)


@pytest.mark.parametrize("limit", [head_start.MAX_HEAD, 100_000])
@pytest.mark.parametrize("options", [{}, {"dtype": torch.bfloat16, "device_map": "cpu", "threads": 1}])
def test_a_model_as_it_was_saved_gets_a_head_start(sharded, decoded, options, limit, monkeypatch, tmp_path):
    monkeypatch.setattr(head_start, "MAX_HEAD", limit)
    monkeypatch.setattr(head_start, "_BATCH", 20_000)
    expected = transformers.LlamaForCausalLM.from_pretrained(sharded).state_dict()
    model = from_pretrained(packed(sharded), **options)
    assert 0 < len(decoded) < len(expected) if limit == 100_000 else not decoded
    model.save_pretrained(tmp_path / "again")  # which would drop tensors that seemed to share memory
    again = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "again")
    for each in (model, again, copy.deepcopy(model), model.share_memory()):
        torch.testing.assert_close(each.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("options", [{"num_hidden_layers": 1}, {"dtype": "float16"}])
def test_another_model_gets_none(sharded, decoded, options):
    model = from_pretrained(packed(sharded), **options)
    assert len(decoded) == len(model.state_dict())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the pages go when the system likes")
def test_an_early_tensor_frees_its_own_pages_and_no_others():
    parts = head_start._allocate([100, 3 * mmap.PAGESIZE, 100])
    for part in parts:
        part[:] = 1
    room = memoryview(parts[0].base).obj
    before = room[:]
    del parts[1]
    assert all(part.all() for part in parts)
    assert before.count(1) - room[:].count(1) == 2 * mmap.PAGESIZE
