import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
import transformers

import hans
from hans.integrations.torch import compress_weights
from hans.integrations.torch.weights.store import Store
from hans.integrations.transformers import from_pretrained
from tests.integrations.weights.models import (
    NAMES,
    TOKENS,
    all_compressed,
    is_compressed,
    logits,
    make,
    same_weights,
)

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def pair(name, dtype=torch.bfloat16, exact=True):
    plain = make(name, dtype)
    return compress_weights(copy.deepcopy(plain), exact=exact), plain


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_logits(name, dtype):
    ours, plain = pair(name, dtype)
    quick = compress_weights(copy.deepcopy(plain))
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        for tokens in (TOKENS, TOKENS[:1, :1]):
            with mode():
                expected = logits(plain, tokens)
                assert torch.equal(logits(ours, tokens), expected)
                error = (logits(quick, tokens) - expected).abs().max()
                assert error <= 16 * torch.finfo(dtype).eps * expected.abs().max()
    assert all_compressed(ours)
    assert all_compressed(quick)
    assert same_weights(quick, plain)


@pytest.mark.parametrize("name", ["llama", "gpt2", "t5", "mixtral"])
def test_generate(name):
    options = {"max_new_tokens": 3, "num_beams": 2, "output_logits": True, "return_dict_in_generate": True}
    ours, plain = pair(name, torch.float32)
    results = [torch.stack(model.generate(TOKENS[:, :5], **options).logits) for model in (ours, plain)]
    assert torch.equal(*results)
    assert all_compressed(ours)


@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm"])
def test_only_chosen_experts_are_decoded(implementation, monkeypatch):
    ours, plain = pair("mixtral", torch.float32)
    for model in (ours, plain):
        model.set_experts_implementation(implementation)
    monkeypatch.delattr(Store, "read_into")
    with torch.no_grad():
        assert torch.equal(logits(ours, TOKENS[:1, :2]), logits(plain, TOKENS[:1, :2]))


@pytest.mark.parametrize("name", NAMES)
def test_gradients_and_an_optimizer_made_earlier(name):
    models = [make(name, torch.float32) for _ in range(2)]
    optimizers = [torch.optim.AdamW(model.parameters()) for model in models]
    compress_weights(models[0], exact=True)
    for model, optimizer in zip(models, optimizers, strict=True):
        logits(model, TOKENS[:, :4]).square().mean().backward()
        optimizer.step()
    assert same_weights(*models)
    assert all_compressed(models[0])
    assert not same_weights(models[0], make(name, torch.float32))


@pytest.mark.parametrize("name", ["llama", "gpt2"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:a compressed weight was asked")
def test_lora_has_the_plain_losses_and_merges(name):
    import peft

    losses, merged = [], []
    for base in pair(name):
        torch.manual_seed(1)
        model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules="all-linear"))
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=0.01)
        for _ in range(3):
            losses.append(model(TOKENS, labels=TOKENS).loss)
            losses[-1].backward()
            optimizer.step()
            optimizer.zero_grad()
        assert merged or all_compressed(model)
        merged.append(model.merge_and_unload())
    assert losses[:3] == losses[3:]
    assert losses[2] < losses[0]
    assert same_weights(*merged)
    left_plain = [w for w in merged[0].parameters() if w.ndim > 1 and not is_compressed(w)]
    assert [id(w) for w in left_plain] == [id(merged[0].lm_head.weight)]  # merging compares its address


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", ["llama", "gpt2", "mixtral"])
def test_saving_and_loading(name, exact, tmp_path):
    ours, plain = pair(name, exact=exact)
    for model, folder in ((ours, "ours"), (plain, "plain")):
        model.save_pretrained(tmp_path / folder)
    assert len({(tmp_path / folder / "model.safetensors").read_bytes() for folder in ("ours", "plain")}) == 1
    assert all_compressed(ours)
    hans.compress_file(tmp_path / "plain", tmp_path / "packed")
    loaded = from_pretrained(tmp_path / "packed", keep_compressed=True, exact=exact)
    assert all_compressed(loaded)
    assert same_weights(loaded, plain)
    assert (loaded.lm_head.weight is loaded.get_input_embeddings().weight) == (name != "mixtral")
    expected = compress_weights(from_pretrained(tmp_path / "packed"), exact=exact)
    assert torch.equal(logits(loaded), logits(expected))


def test_loading_reads_each_tensor_as_it_is_placed(tmp_path, monkeypatch):
    make("mixtral").save_pretrained(tmp_path / "plain")
    hans.compress_file(tmp_path / "plain", tmp_path / "packed")
    read, pack, waiting = hans.safe_open._read, Store._pack, [0]

    def note_read(*arguments):
        tensor = read(*arguments)
        waiting.append(waiting[-1] + tensor.numel())
        return tensor

    monkeypatch.setattr(hans.safe_open, "_read", note_read)
    monkeypatch.setattr(Store, "_pack", lambda *arguments: (waiting.append(0), pack(*arguments)))
    model = from_pretrained(tmp_path / "packed", keep_compressed=True, dtype=torch.float32)
    assert max(waiting) <= max(weight.numel() for weight in model.parameters()) + 1000
    assert all_compressed(model)
    assert same_weights(model, make("mixtral").float())
    with pytest.raises(hans.ParameterError, match="CPU alone"):
        from_pretrained(tmp_path / "packed", keep_compressed=True, device_map="cuda")


def test_a_new_head_is_initialised(tmp_path):
    make("bert").save_pretrained(tmp_path / "plain")
    hans.compress_file(tmp_path / "plain", tmp_path / "packed")
    with pytest.warns(UserWarning, match="untrained"):
        model = from_pretrained(tmp_path / "packed", transformers.BertModel, keep_compressed=True)
    assert all_compressed(model)
    assert 0.015 < model.pooler.dense.weight.std() < 0.025


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_compressed_tied_and_independent(duplicate):
    ours, plain = pair("llama")
    twin = duplicate(ours)
    assert all_compressed(twin)
    assert twin.lm_head.weight is twin.model.embed_tokens.weight
    assert torch.equal(logits(twin), logits(plain))
    twin.load_state_dict(make("llama", seed=1).state_dict())
    assert all_compressed(twin)
    assert same_weights(twin, make("llama", seed=1))
    assert same_weights(ours, plain)


def test_a_saved_state_dict_is_plain(tmp_path):
    ours, plain = pair("llama")
    torch.save(ours.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert {type(tensor) for tensor in state.values()} == {torch.Tensor}
    assert state["lm_head.weight"].data_ptr() == state["model.embed_tokens.weight"].data_ptr()
    torch.testing.assert_close(state, plain.state_dict(), rtol=0, atol=0)
    safetensors.torch.save_model(ours, tmp_path / "file")
    other = make("llama", seed=1)
    safetensors.torch.load_model(other, tmp_path / "file")
    assert same_weights(other, plain)
    assert all_compressed(ours)


@pytest.mark.parametrize(
    ("name", "options"),
    [("llama", {"dtype": dtype}) for dtype in (torch.float32, torch.float64, torch.bfloat16)]
    + [("resnet", {"memory_format": torch.channels_last})],
)
def test_to(name, options):
    ours, plain = (model.to("cpu", **options) for model in pair(name))
    assert torch.equal(logits(ours), logits(plain))
    assert same_weights(ours, plain)
    assert all_compressed(ours) == (ours.dtype != torch.float64)
    assert name != "llama" or ours.lm_head.weight is ours.model.embed_tokens.weight
    assert all(weight.is_meta for weight in ours.to("meta").parameters())


def test_resizing_embeddings():
    models = pair("llama")
    for model in models:
        torch.manual_seed(0)
        model.resize_token_embeddings(320, mean_resizing=False)
    assert same_weights(*models)
    assert torch.equal(*map(logits, models))
    assert all_compressed(compress_weights(models[0]))


def test_pipeline():
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(300)}, "w0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    models = pair("llama")
    pipes = [
        transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu") for model in models
    ]
    ours, theirs = (pipe("w7", max_new_tokens=3, do_sample=False) for pipe in pipes)
    assert ours == theirs
    assert all_compressed(models[0])
