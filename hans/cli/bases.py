"""The base that a command names."""

import argparse
from contextlib import AbstractContextManager
from typing import Any

from hans.cli.hub import download, is_hub_id
from hans.files.base import Base, open_base


def open_base_of(arguments: argparse.Namespace, source: Any) -> AbstractContextManager[Base | None]:
    base: str | None = arguments.base
    return open_base(download(arguments, base) if base and is_hub_id(base) else base, arguments.threads)
