"""Each target has `run(data)`, which raises on a finding, and `seeds()`, which yields the first inputs."""

import importlib

# With the runs that take each about ten seconds.
SHORT_RUNS = {
    "checkpoint": 10_000,
    "container": 2000,
    "archive": 2000,
    "model_file": 3000,
    "frame": 15_000,
    "operator": 6000,
    "manifest": 2000,
    "patch": 3000,
}
NAMES = tuple(SHORT_RUNS)


def load(name):
    return importlib.import_module(f"fuzz.targets.{name}")
