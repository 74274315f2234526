"""Each target has `run(data)`, which raises on a finding, and `seeds()`, which yields the first inputs."""

import importlib

# With the runs that take each a few seconds beyond its seeds.
SHORT_RUNS = {
    "checkpoint": 3000,
    "container": 800,
    "archive": 800,
    "model_file": 1200,
    "frame": 10_000,
    "operator": 3000,
    "manifest": 2000,
    "patch": 3000,
}
NAMES = tuple(SHORT_RUNS)


def load(name):
    return importlib.import_module(f"fuzz.targets.{name}")
