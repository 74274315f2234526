"""python -m fuzz TARGET [--short] [libFuzzer's flags], within the sanitized build. run.sh sets that up."""

import importlib
import os
import random
import sys
import warnings

import atheris

from fuzz import json_mutation, targets


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    changed = json_mutation.mutate(data, rng) if rng.randrange(2) else None
    return changed if changed and len(changed) <= max_size else atheris.Mutate(data, max_size)


def main(name, *arguments):
    del os.environ["LD_PRELOAD"]  # the sanitizer's symbolizer cannot start with it
    for library in ("numpy", *(["torch.distributed.checkpoint"] if name == "checkpoint" else [])):
        importlib.import_module(library)  # the hook below slows every import
    with atheris.instrument_imports(include=["hans"], enable_loader_override=False):
        target = targets.load(name)
    importlib.import_module("fuzz.shortcuts").take()
    warnings.simplefilter("ignore")
    if "--short" in arguments:  # libFuzzer ignores flags with two dashes
        arguments += ("-seed=1", f"-runs={targets.SHORT_RUNS[name]}")
    atheris.Setup([sys.argv[0], *arguments], target.run, custom_mutator=mutate)
    atheris.Fuzz()


main(*sys.argv[1:])
