"""hans remove."""

import argparse
from pathlib import Path

from hans.cli.display import progress_bar, report
from hans.core.errors import ParameterError
from hans.files.container.batches import Options
from hans.files.io.urls import is_url, shown
from hans.files.solid.removal import remove_members


def run(arguments: argparse.Namespace, name: str) -> None:
    if is_url(name):
        raise ParameterError(f"{shown(name)} is no local folder")
    with progress_bar(arguments, name, None) as progress:
        recoded = remove_members(Path(name), arguments.members, Options(arguments.threads, progress))
    fields = {"input": name, "removed": arguments.members, "recoded_files": list(map(str, recoded))}
    summary = f"{name}: removed {', '.join(arguments.members)}; {len(recoded)} other file(s) were coded anew"
    report(arguments, fields, summary)
