"""hans info."""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hans.cli.convert import files_of, input_of
from hans.cli.display import human, printable, share, table
from hans.files.container.base import open_model
from hans.files.container.base_hint import BaseHint
from hans.files.container.in_place import Container
from hans.files.container.unpacking import spool
from hans.files.folders.names import WEIGHT_SUFFIXES
from hans.files.formats import detect
from hans.files.io.locations import located
from hans.files.io.sources import PipeSource, open_source
from hans.files.io.urls import is_url, shown


def run(arguments: argparse.Namespace, name: str) -> None:
    with located(input_of(name), dict(arguments.storage_option)) as source:
        listed = []
        for file in files_of(source):
            is_mirrored = is_url(name) and isinstance(file, Path)
            url = f"{shown(name).rstrip('/')}/{file.relative_to(source)}" if is_mirrored else None
            if fields := _describe(arguments, file, url):
                print(json.dumps(fields) if arguments.json else _as_text(fields))
                listed.append((file, fields | {"tensors": None}))
        if not arguments.json and len(listed) > 1 and any(fields["depends_on"] for _, fields in listed):
            print(f"\n{_as_overview(source, listed)}")


def _describe(arguments: argparse.Namespace, file: Any, name: str | None) -> dict[str, Any] | None:
    with ExitStack() as cleanup:
        source = cleanup.enter_context(open_source(file))
        if isinstance(file, Path) and not file.name.lower().endswith(WEIGHT_SUFFIXES) and not detect(source):
            return None  # a folder's configs and tokenizers
        if isinstance(source, PipeSource):
            source.stop_remembering()
            source = spool(source, cleanup)
        original, contents = open_model(source, None, arguments.threads)
        container = original if isinstance(original, Container) else None
        hint = container.base_hint if container else None
        fields: dict[str, Any] = {
            "input": name or source.name,
            "format": contents.format,
            "original_bytes": original.size,
            "compressed_bytes": source.size if container else None,
            "needs_base": bool(container and container.needs_base),
            "base": hint.as_json() if hint else None,
            "depends_on": container.lenders if container else (),
            "problem": contents.problem,
            "metadata": contents.metadata,
            "tensors": [
                {
                    "name": tensor.name,
                    "dtype": tensor.declared[0] if tensor.declared else tensor.dtype.name,
                    "shape": tensor.declared[1] if tensor.declared else tensor.shape,
                    "bytes": tensor.nbytes,
                    "compressed_bytes": container.stored_size(tensor.offset, tensor.end)
                    if container
                    else None,
                }
                for tensor in sorted(contents.tensors, key=lambda tensor: tensor.offset)
            ],
        }
    return fields


def _as_overview(folder: Any, listed: list[tuple[Path, dict[str, Any]]]) -> str:
    """Who depends on whom, in a solid archive."""
    rows = [["file", "depends on", "size", "compressed"]]
    for file, fields in listed:
        size, lenders = fields["original_bytes"], ", ".join(fields["depends_on"]) or "-"
        name = printable(file.relative_to(folder))
        rows.append([name, printable(lenders), human(size), share(fields["compressed_bytes"] or size, size)])
    return table(rows, 2)


def _as_text(fields: dict[str, Any]) -> str:
    size, stored = fields["original_bytes"], fields["compressed_bytes"]
    line = f"{fields['input']}: {fields['format']}, {len(fields['tensors'])} tensors, {human(size)}"
    if stored is not None:
        line += f", compressed to {human(stored)} ({share(stored, size)})"
    if fields["needs_base"]:
        line += ", against a base" + (f" named {BaseHint(**fields['base'])}" if fields["base"] else "")
    lines = [printable(line), *(printable(f"depends on {name}") for name in fields["depends_on"])]
    if fields["problem"]:
        lines.append(printable(f"not understood: {fields['problem']}"))
    rows = [["name", "dtype", "shape", "size", *(["compressed"] if stored else [])]]
    for t in fields["tensors"]:
        row = [printable(t["name"]), printable(t["dtype"]), printable(list(t["shape"])), human(t["bytes"])]
        rows.append(row + ([share(t["compressed_bytes"], t["bytes"])] if stored else []))
    return "\n".join(lines + ([table(rows, 3)] if fields["tensors"] else []))
