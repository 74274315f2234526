"""Models named by their Hub id."""

import argparse
import os
import re

from hans.core.errors import HansError, ParameterError
from hans.files.folders import WEIGHT_SUFFIXES


def is_hub_id(name: str) -> bool:
    """Only owner/name, with neither on disk, so that a mistyped path is not sent to the Hub."""
    has_form = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not name.endswith(WEIGHT_SUFFIXES)
    return bool(has_form) and not os.path.lexists(name.partition("/")[0])


def download(arguments: argparse.Namespace, model: str) -> str:
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise ParameterError(
            f"{model} is no file, and fetching it from the Hub needs huggingface_hub"
        ) from None
    try:
        return str(snapshot_download(model))
    except Exception as error:  # the library's errors have no common base
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise HansError(f"{model} is no file, and could not be fetched from the Hub: {cause}") from error
