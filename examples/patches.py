"""A trainer keeps an inference worker up to date with patches: python examples/patches.py"""

import multiprocessing

import torch

import hans

STEPS = 5


def new_model():
    torch.manual_seed(0)  # stands for loading the same checkpoint on both sides
    return torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 256))


def answer(model):
    with torch.no_grad():
        return model(torch.ones(256, dtype=torch.bfloat16)).tolist()


def worker(trainer):
    model = new_model().bfloat16()
    for _ in range(STEPS):
        hans.apply_patch(model.state_dict(), trainer.recv_bytes())
        trainer.send(answer(model))


def train(worker):
    model, sent = new_model(), new_model().bfloat16()  # FP32 masters, and what the worker has
    size = sum(weight.nbytes for weight in sent.parameters())
    for step in range(STEPS):
        model(torch.randn(8, 256)).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 1e-6 * weight.grad.sign()
        model.zero_grad()

        rounded = {name: weight.bfloat16() for name, weight in model.state_dict().items()}
        patch = hans.make_patch(rounded, sent.state_dict())
        worker.send_bytes(patch)
        sent.load_state_dict(rounded)

        assert worker.recv() == answer(sent)
        print(f"step {step}: sent {len(patch) / size:.2%} of the model, and the worker agrees")


if __name__ == "__main__":
    here, there = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=worker, args=(there,), daemon=True)
    process.start()
    there.close()
    train(here)
    process.join()
