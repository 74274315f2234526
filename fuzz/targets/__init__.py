"""Each target has `run(data)`, which raises on a finding, and `seeds()`, which yields the first inputs."""

import importlib

NAMES = ("checkpoint", "container", "archive", "model_file", "frame", "operator")


def load(name):
    return importlib.import_module(f"fuzz.targets.{name}")
