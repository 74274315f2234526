"""A tiny run of the Trainer, whose losses depend on the optimizer, the schedule and the generators."""

import torch
import transformers

from hans.integrations.transformers import CompressCheckpoints

TOKENS = torch.randint(50, (16, 8), generator=torch.Generator().manual_seed(0))
DATA = [{"input_ids": row, "labels": row} for row in TOKENS]


class Losses(transformers.TrainerCallback):
    def __init__(self):
        self.at = {}

    def on_log(self, args, state, control, logs, **kwargs):
        if "loss" in logs:
            self.at[state.global_step] = logs["loss"]


def new_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=50, attention_dropout=0.2, **sizes)
    )


def new_trainer(run, compress=None, model=None, **arguments):
    """`compress` holds the callback's keywords; without it there is no callback."""
    usual = {"max_steps": 4, "save_steps": 2, "logging_steps": 1, "learning_rate": 0.01}
    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "per_device_train_batch_size": 2}
    args = transformers.TrainingArguments(str(run), **usual | quiet | arguments)
    trainer = transformers.Trainer(model or new_model(), args, train_dataset=DATA, eval_dataset=DATA[:2])
    trainer.add_callback(losses := Losses())
    trainer.losses = losses.at
    if compress is not None:
        trainer.add_callback(CompressCheckpoints(trainer, **compress))
    return trainer


def trained(run, compress=None, resume=None, model=None, **arguments):
    trainer = new_trainer(run, compress, model, **arguments)
    trainer.train(resume_from_checkpoint=resume)
    return trainer


def assert_same_end(resumed, whole, first_step=3):
    assert resumed.losses == {step: loss for step, loss in whole.losses.items() if step >= first_step}
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def names(folder):
    return sorted(path.name for path in folder.iterdir())
