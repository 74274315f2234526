import json

import pytest
import torch
import transformers

import hans
from hans.integrations.transformers import from_pretrained

TOKENS = torch.arange(12).reshape(1, 12)


def make_folders(root, tied=True, **saving):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=300, tie_word_embeddings=tied, **sizes)
    )
    model.generation_config.max_new_tokens = 17
    model.bfloat16().save_pretrained(root / "plain", **saving)
    hans.compress_file(root / "plain", root / "packed")
    return root / "plain", root / "packed"


@pytest.mark.parametrize(
    "model_class", [None, transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM]
)
@pytest.mark.parametrize(("tied", "shard_size"), [(True, "1GB"), (False, "50KB")])
def test_model_is_the_plain_one(tmp_path, tied, shard_size, model_class):
    plain, packed = make_folders(tmp_path, tied, max_shard_size=shard_size)
    ours, theirs = (
        from_pretrained(packed, model_class),
        transformers.AutoModelForCausalLM.from_pretrained(plain),
    )
    assert (type(ours), ours.dtype, ours.training) == (type(theirs), theirs.dtype, False)
    assert torch.equal(ours(TOKENS).logits, theirs(TOKENS).logits)
    assert torch.equal(*(model.generate(TOKENS, max_new_tokens=2) for model in (ours, theirs)))
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    assert (ours.generation_config.max_new_tokens, ours.name_or_path) == (17, str(packed))
    assert torch.equal(ours.to(torch.float32)(TOKENS).logits, theirs.to(torch.float32)(TOKENS).logits)
    assert (ours.lm_head.weight is ours.model.embed_tokens.weight) == tied


def test_keywords_reach_transformers(tmp_path):
    plain, packed = make_folders(tmp_path, variant="v2", max_shard_size="50KB")
    options = {"dtype": torch.float32, "attn_implementation": "eager", "rms_norm_eps": 0.5, "variant": "v2"}
    ours, report = from_pretrained(packed, transformers.AutoModel, output_loading_info=True, **options)
    theirs = transformers.AutoModel.from_pretrained(plain, **options)
    assert (ours.dtype, ours.config._attn_implementation, ours.config.rms_norm_eps) == (
        torch.float32,
        "eager",
        0.5,
    )
    assert not report["missing_keys"]
    assert torch.equal(ours(TOKENS).last_hidden_state, theirs(TOKENS).last_hidden_state)


def test_checkpoint_in_torchs_format_and_as_a_delta(tmp_path):
    plain, packed = make_folders(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(plain, dtype="auto")
    torch.save(theirs.state_dict(), plain / "pytorch_model.bin")
    hans.compress_file(plain, tmp_path / "delta", base=packed)
    ours = from_pretrained(tmp_path / "delta", base=packed, use_safetensors=False, dtype="auto")
    assert torch.equal(ours(TOKENS).logits, theirs(TOKENS).logits)
    hans.compress_file(plain, tmp_path / "next", base=[packed, tmp_path / "delta"])
    ours = from_pretrained(tmp_path / "next", base=[theirs.state_dict(), tmp_path / "delta"], dtype="auto")
    assert torch.equal(ours(TOKENS).logits, theirs(TOKENS).logits)


def test_index_as_editors_save_it_and_missing_parts(tmp_path):
    _, packed = make_folders(tmp_path, max_shard_size="50KB")
    index, expected = packed / "model.safetensors.index.json", from_pretrained(packed)(TOKENS).logits
    text = index.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        index.write_text(text, encoding, newline="\r\n")
        assert torch.equal(from_pretrained(packed)(TOKENS).logits, expected)
    for edited, cause in [
        ("// mine\n" + text, "line 1 column 1"),
        ("{}", 'no "weight_map"'),
        ("[" * 10**5, ""),
    ]:
        index.write_text(edited)
        with pytest.raises(hans.CorruptDataError, match=f"not a valid index of shards: .*{cause}"):
            from_pretrained(packed)
    index.write_text(text)
    (packed / (json.loads(text)["weight_map"]["model.norm.weight"] + ".hans")).unlink()
    with pytest.raises(hans.CorruptDataError, match="not in its folder"):
        from_pretrained(packed)
    index.unlink()
    with pytest.raises(hans.CorruptDataError, match=r"index\.json is missing"):
        from_pretrained(packed)
    (packed / "hans-manifest.json").unlink()
    with pytest.raises(hans.ParameterError, match=r"has no model\.safetensors"):
        from_pretrained(packed)


def test_config_may_hold_the_generation_settings_and_name_the_weights(tmp_path):
    _, packed = make_folders(tmp_path)
    (packed / "generation_config.json").unlink()
    (packed / "model.safetensors.hans").rename(packed / "other.safetensors.hans")
    config = json.loads((packed / "config.json").read_text())
    config |= {"do_sample": True, "temperature": 0.6, "transformers_weights": "other.safetensors"}
    (packed / "config.json").write_text(json.dumps(config))
    assert from_pretrained(packed).generation_config.temperature == 0.6
