"""Importing this registers the compression "hans" with fsspec, which has no entry point for compressions."""

from fsspec.compression import register_compression

from hans.files import opening
from hans.files.container.records import SUFFIX

__all__: list[str] = []

register_compression("hans", opening.open, SUFFIX.removeprefix("."), force=True)
