"""Small, randomly initialised models, each with its inputs."""

import torch
import transformers

from hans.integrations.torch.weights.tensor import CompressedWeight

SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 4}
IDS = {"vocab_size": 300, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
TOKENS = torch.arange(3, 83).reshape(2, 40)
NAMES = ["llama", "gpt2", "t5", "bert", "mixtral", "resnet"]


def make(name, dtype=torch.bfloat16, seed=0):
    torch.manual_seed(seed)
    t = transformers
    if name == "llama":
        model = t.LlamaForCausalLM(t.LlamaConfig(tie_word_embeddings=True, **IDS, **SIZES))
    elif name == "gpt2":
        model = t.GPT2LMHeadModel(t.GPT2Config(n_embd=64, n_layer=1, n_head=4, n_positions=64, **IDS))
    elif name == "t5":
        sizes = {"d_model": 64, "d_ff": 128, "d_kv": 16, "num_layers": 1, "num_heads": 4}
        model = t.T5ForConditionalGeneration(t.T5Config(decoder_start_token_id=0, **IDS, **sizes))
    elif name == "bert":
        model = t.BertForMaskedLM(t.BertConfig(**IDS, **SIZES))
    elif name == "mixtral":
        model = t.MixtralForCausalLM(
            t.MixtralConfig(num_local_experts=4, num_key_value_heads=4, **IDS, **SIZES)
        )
    else:
        model = t.ResNetForImageClassification(
            t.ResNetConfig(hidden_sizes=[32], depths=[1], layer_type="basic")
        )
    return model.to(dtype).eval()


def logits(model, tokens=TOKENS):
    if model.main_input_name == "pixel_values":
        return model(torch.linspace(-1, 1, 3 * 16 * 16).reshape(1, 3, 16, 16).to(model.dtype)).logits
    return model(tokens, **({"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {})).logits


def is_compressed(weight):
    return isinstance(weight, CompressedWeight) and weight._view.store.packed is not None


def all_compressed(model):
    large = [weight for weight in model.parameters() if weight.ndim > 1 and weight.numel() >= 4096]
    return bool(large) and all(map(is_compressed, large))


def same_weights(ours, theirs):
    ours, theirs = ours.state_dict(), theirs.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)
