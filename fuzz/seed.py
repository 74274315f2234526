"""python -m fuzz.seed FOLDER writes each target's first inputs to FOLDER/TARGET."""

import sys
from pathlib import Path

from fuzz import targets

for name in targets.NAMES:
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(targets.load(name).seeds()):
        (folder / f"seed-{number}").write_bytes(data)
