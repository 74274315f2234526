"""The patch, around its segments, which the frame target covers. Parts: the list of names, and frames."""

import json

from fuzz import parts
from fuzz.checks import exact_copy
from fuzz.repair import resealed_frame, sealed
from hans import HansError, apply_patch, compress, make_patch
from hans.codec import PATCH_MAGIC
from tests.golden.makers.patches import pairs

PAIRS = {name: (x, base) for name, x, base in pairs()}


def run(data):
    options, (names, *frames) = parts.split(data)
    patch = sealed(PATCH_MAGIC + b"\1\0" + b"".join(map(resealed_frame, frames)) + compress(names))
    tensors = {name: base.copy() for name, (_, base) in PAIRS.items()}
    try:
        apply_patch(tensors, exact_copy(data[1:] if options & parts.AS_IT_IS else patch), threads=1)
    except HansError as error:
        if "partly patched" in str(error):  # only behind repaired checksums
            return
        allowed = {name: [base] for name, (_, base) in PAIRS.items()}
    else:
        allowed = PAIRS
    assert all(any(tensors[name].tobytes() == x.tobytes() for x in allowed[name]) for name in PAIRS)


def seeds():
    names = [name for name, (x, _) in PAIRS.items() if x.size]
    for chosen in [names, *([name] for name in names)]:
        frames = [compress(PAIRS[name][0], base=PAIRS[name][1]) for name in chosen]
        yield parts.join(0, json.dumps({"names": [[name] for name in chosen]}).encode(), *frames)
    x, base = PAIRS["matrix"]
    yield parts.join(parts.AS_IT_IS, make_patch({"matrix": x}, {"matrix": base}))
