"""Writes the golden files of a new format version: python -m tests.golden.generate tests/golden/v2

Tests never run this. What a file must decode to is taken from the inputs, never from a decoder.
"""

import argparse
import json
import tempfile
from pathlib import Path

from tests.golden.catalog import sha256
from tests.golden.makers import array_chunks, checkpoints, containers, frames, operator_buffers


def generate(folder):
    manifest = {
        "frames": frames.write(folder),
        "operator buffers": operator_buffers.write(folder),
        "containers": containers.write_files(folder),
        "folders": containers.write_folders(folder),
        "checkpoints": checkpoints.write(folder),
        "array chunks": array_chunks.write(folder),
    }
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    manifest["files"] = {path.relative_to(folder).as_posix(): sha256(path.read_bytes()) for path in files}
    (folder / "manifest.json").write_text(one_entry_a_line(manifest))


def one_entry_a_line(manifest):
    def section(entries):
        return ",\n".join(f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())

    return (
        "{\n" + ",\n".join(f'"{name}": {{\n{section(part)}\n}}' for name, part in manifest.items()) + "\n}\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.absolute()
    if folder.exists():
        parser.error(f"{folder} exists, and golden files are never replaced")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        generate(Path(scratch, "unfinished"))
        Path(scratch, "unfinished").rename(folder)


if __name__ == "__main__":
    main()
