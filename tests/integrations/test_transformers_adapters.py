"""PEFT adapters, variants and subfolders, compared with what transformers loads from the plain folder."""

import json
import shutil

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM

import hans
from hans.integrations.transformers import from_pretrained
from tests.integrations.test_transformers_whole import SIZES, assert_loads_as_in_transformers, packed

peft = pytest.importorskip("peft")
TOKENS = torch.arange(8).reshape(1, 8)


def new_model(seed=0):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(vocab_size=50, tie_word_embeddings=False, **SIZES)
    return transformers.LlamaForCausalLM(config)


@pytest.fixture
def model(tmp_path):
    new_model().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def save_adapter(model, folder, config=None, **options):
    config = config or peft.LoraConfig(r=2, target_modules=["q_proj"], modules_to_save=["lm_head"])
    tuned = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(model), config)
    for parameter in tuned.parameters():
        if parameter.requires_grad:
            parameter.data.normal_()
    tuned.save_pretrained(folder, **options)
    return folder


@pytest.mark.parametrize(
    ("saving", "loading"),
    [
        ({}, {}),
        (
            {"safe_serialization": False},
            {"adapter_name": "mine", "dtype": torch.bfloat16, "use_safetensors": False},
        ),
    ],
)
def test_adapter_brings_the_model_that_it_names(model, saving, loading):
    torch.save(new_model().state_dict(), model / "pytorch_model.bin")
    adapter = save_adapter(model, model.with_name("lora"), **saving)
    ours, theirs = assert_loads_as_in_transformers(adapter, **loading)
    assert ours.active_adapters() == theirs.active_adapters()
    assert (ours.training, ours.name_or_path) == (theirs.training, theirs.name_or_path)
    assert [p.requires_grad for p in ours.parameters()] == [p.requires_grad for p in theirs.parameters()]
    assert torch.equal(ours(TOKENS).logits, theirs(TOKENS).logits)


def test_adapter_beside_its_model(model):
    config = peft.IA3Config(target_modules=["k_proj", "down_proj"], feedforward_modules=["down_proj"])
    assert_loads_as_in_transformers(save_adapter(model, model, config))


def test_adapter_in_a_subfolder(model):
    save_adapter(model, model / "lora")
    ours, _ = assert_loads_as_in_transformers(model, adapter_kwargs={"subfolder": "lora"})
    assert any("lora_A" in name for name in ours.state_dict())


def test_named_model_may_have_been_compressed_since(model):
    adapter = save_adapter(model, model.with_name("lora"))
    expected = AutoModelForCausalLM.from_pretrained(adapter)(TOKENS).logits
    hans.compress_file(model, model.with_name("model.hans"))
    shutil.rmtree(model)
    folder = packed(adapter)
    assert torch.equal(from_pretrained(folder)(TOKENS).logits, expected)
    shutil.rmtree(model.with_name("model.hans"))
    with pytest.raises(hans.ParameterError, match="not a folder"):
        from_pretrained(folder)


def test_faults_of_an_adapter_are_named(model):
    folder = packed(save_adapter(model, model))
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"target_modules": ["q_proj", "v_proj"]}))
    with pytest.warns(UserWarning, match="lacks 2 of the model's weights.*v_proj.lora_A"):
        from_pretrained(folder)
    file.write_text("{")
    with pytest.raises(hans.CorruptDataError, match="not a valid config of a PEFT adapter"):
        from_pretrained(folder)
    file.unlink()
    with pytest.warns(UserWarning, match=r"adapter_config\.json is missing"):
        from_pretrained(folder)


@pytest.mark.parametrize("size", ["1GB", "10KB"])
def test_variant_in_a_subfolder(model, size):
    new_model(1).save_pretrained(model / "inner")
    new_model(2).half().save_pretrained(model / "inner", variant="fp16", max_shard_size=size)
    ours, _ = assert_loads_as_in_transformers(model, subfolder="inner", variant="fp16")
    assert torch.equal(ours.lm_head.weight, new_model(2).half().lm_head.weight)
