"""What the user sees: safe text, sizes, tables and progress."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_MAX_COLUMN = 200


def printable(text: object) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def complain(message: object) -> None:
    print(f"hans: {printable(message)}", file=sys.stderr)


def human(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def share(part: int, whole: int) -> str:
    return f"{100 * part / whole:.2f}%" if whole else "-"


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    # One long name must not widen every row.
    widths = [min(max(map(len, column)), _MAX_COLUMN) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )


def report(arguments: argparse.Namespace, fields: dict[str, Any], summary: str) -> None:
    """Summaries go to standard error, as zstd's do."""
    if arguments.json:
        print(json.dumps(fields), flush=True)
    elif not arguments.quiet:
        print(printable(summary), file=sys.stderr)


@contextmanager
def progress_bar(
    arguments: argparse.Namespace, name: str, total: int | None
) -> Iterator[Callable[[int], object]]:
    if arguments.quiet or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=printable(name)[-40:], total=total, unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update
