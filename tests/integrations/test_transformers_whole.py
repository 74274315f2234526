"""from_pretrained gives every weight that transformers gives, or says why it cannot."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, dynamic_module_utils
from transformers.utils import import_utils

import hans
from hans.integrations.transformers import from_pretrained, refusals

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
INDEX = "model.safetensors.index.json"


@pytest.fixture
def plain(tmp_path):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=50, tie_word_embeddings=False, **SIZES)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "plain")
    return tmp_path / "plain"


def packed(plain):
    hans.compress_file(plain, plain.with_name("packed"))
    return plain.with_name("packed")


def edit_config(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


def take_weights(folder):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    return weights


def write(path, weights):
    path.parent.mkdir(exist_ok=True)
    save_file(weights, path, {"format": "pt"})


def assert_loads_as_in_transformers(plain, model_class=AutoModelForCausalLM, **options):
    ours, theirs = (
        from_pretrained(packed(plain), model_class, **options),
        model_class.from_pretrained(plain, **options),
    )
    assert type(ours) is type(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    return ours, theirs


@pytest.mark.parametrize("name", ["value_head.safetensors", "heads/last.safetensors", "a.safetensors"])
def test_index_may_name_any_file(plain, name):
    weights = take_weights(plain)
    extra = {"lm_head.weight": weights.pop("lm_head.weight"), "model.norm.weight": torch.randn(32)}
    write(plain / "body.safetensors", weights)
    write(plain / name, extra)  # both files hold the norm
    places = dict.fromkeys(extra, name) | dict.fromkeys(weights, "body.safetensors")
    (plain / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))
    assert_loads_as_in_transformers(plain)


def test_config_class_may_name_extra_files(plain, monkeypatch):
    if not hasattr(transformers.LlamaConfig, "extra_files"):
        pytest.skip("this transformers has no extra files")
    monkeypatch.setattr(transformers.LlamaConfig, "extra_files", ("head.safetensors", "absent.safetensors"))
    weights = take_weights(plain)
    write(plain / "head.safetensors", {"lm_head.weight": weights.pop("lm_head.weight")})
    write(plain / "model.safetensors", weights)
    assert_loads_as_in_transformers(plain)


@pytest.mark.parametrize("metadata", [None, {"dtype": "float16"}], ids=["first tensor", "index"])
def test_dtype_is_found_where_the_config_has_none(plain, metadata):
    if metadata and transformers.__version__.startswith("4."):
        pytest.skip("transformers 4 fails on an index's dtype")
    weights = {name: t if "norm" in name else t.bfloat16() for name, t in take_weights(plain).items()}
    write(plain / ("part.safetensors" if metadata else "model.safetensors"), weights)
    if metadata:
        places = dict.fromkeys(weights, "part.safetensors")
        (plain / INDEX).write_text(json.dumps({"metadata": metadata, "weight_map": places}))
    edit_config(plain, dtype=None)
    ours, _ = assert_loads_as_in_transformers(plain, dtype="auto")
    assert ours.dtype == (torch.float16 if metadata else torch.bfloat16)


def test_language_model_of_a_multimodal_one(tmp_path):
    if not hasattr(transformers, "Qwen3_5Config"):
        pytest.skip("this transformers lacks the model")
    text = SIZES | {"vocab_size": 50, "num_key_value_heads": 2, "layer_types": ["full_attention"]}
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    transformers.Qwen3_5ForConditionalGeneration(config).save_pretrained(tmp_path / "plain")
    ours, theirs = assert_loads_as_in_transformers(tmp_path / "plain")
    assert type(ours.config) is type(theirs.config)


def test_weights_that_the_folder_lacks_are_named(plain, recwarn):
    folder = packed(plain)
    from_pretrained(folder)
    assert not [warning for warning in recwarn if "lacks" in str(warning.message)]
    with pytest.warns(UserWarning, match=r"lacks 1 of the model's weights.*score\.weight"):
        from_pretrained(folder, transformers.AutoModelForSequenceClassification)
    with pytest.warns(UserWarning, match=r"lacks 2 of the model's weights.*lm_head\.weight"):
        from_pretrained(folder, vocab_size=60, ignore_mismatched_sizes=True)


@pytest.mark.parametrize(
    ("places", "cause"),
    [({}, "is empty"), ({"gone.weight": "part.safetensors"}, r"lacks 'gone\.weight'")],
)
def test_index_that_promises_too_little_or_too_much(plain, places, cause):
    write(plain / "part.safetensors", take_weights(plain))
    (plain / INDEX).write_text(json.dumps({"weight_map": places}))
    with pytest.raises(hans.CorruptDataError, match=cause):
        from_pretrained(packed(plain))


def test_torchao_is_refused(plain):
    edit_config(plain, quantization_config={"quant_method": "torchao", "quant_type": {}})
    with pytest.raises(hans.UnsupportedFormatError, match=r"torchao.*hans decompress"):
        from_pretrained(packed(plain))


def test_adapter_is_never_left_out_in_silence(plain, monkeypatch):
    (plain / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    folder = packed(plain)
    monkeypatch.setattr(import_utils, "is_peft_available", lambda: True)
    with pytest.raises(hans.CorruptDataError, match="PEFT adapter's config, but no adapter_model"):
        from_pretrained(folder)
    monkeypatch.setattr(import_utils, "is_peft_available", lambda: False)
    with pytest.warns(UserWarning, match="peft is not installed"):
        from_pretrained(folder)
    (folder / "config.json").unlink()
    with pytest.raises(hans.UnsupportedFormatError, match="PEFT adapter"):
        from_pretrained(folder)


def test_distributed_checkpoint_is_refused(plain):
    shutil.copy(plain / "model.safetensors", plain / "shard-00001-model-00001-of-00001.safetensors")
    with pytest.raises(hans.UnsupportedFormatError, match="distributed checkpoint"):
        from_pretrained(packed(plain))


@pytest.mark.parametrize(
    ("name", "value"),
    [("gguf_file", "m.gguf"), ("state_dict", {}), ("adapter_kwargs", {"subfolder": "lora"})],
)
def test_keywords_that_name_other_weights_are_refused(plain, name, value):
    with pytest.raises(hans.ParameterError, match=name):
        from_pretrained(packed(plain), **{name: value})


@pytest.mark.parametrize(
    "options", [{"device_map": {"": "disk"}}, {"quantization_config": {"quant_method": "torchao"}}]
)
def test_what_version_4_does_only_with_files_is_refused(plain, monkeypatch, options):
    monkeypatch.setattr(refusals.transformers, "__version__", "4.57.6")
    with pytest.raises(hans.ParameterError, match="needs transformers 5"):
        from_pretrained(plain, **options)


def test_custom_generate_runs_only_when_trusted(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    (plain / "custom_generate").mkdir()
    (plain / "custom_generate" / "generate.py").write_text("def generate(model, **_):\n    return model\n")
    for model in assert_loads_as_in_transformers(plain, trust_remote_code=True):
        assert model.generate() is model
    untrusted = from_pretrained(plain.with_name("packed"))
    assert untrusted.generate(torch.ones(1, 2, dtype=torch.long), max_new_tokens=1).shape == (1, 3)


def test_class_with_a_loader_of_its_own(plain):
    class Tuned(transformers.LlamaForCausalLM):
        @classmethod
        def from_pretrained(cls, *arguments, **options):
            return super().from_pretrained(*arguments, **options).train()

    class WithSpeakers(transformers.LlamaForCausalLM):
        @classmethod
        def from_pretrained(cls, folder, **options):
            model = super().from_pretrained(folder, **options)
            model.speakers = torch.load(folder / "speakers.pt")
            return model

    assert assert_loads_as_in_transformers(plain, Tuned)[0].training
    with pytest.raises(hans.UnsupportedFormatError, match="WithSpeakers has a from_pretrained of its own"):
        from_pretrained(plain.with_name("packed"), WithSpeakers)
