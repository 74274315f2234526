"""Models named by their Hub id: all the files that were asked for, of one commit, or an error."""

import argparse
import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hans.cli.hub_files import Sizes, bytes_by_format, files_in, point_out_formats, what_is_lacking
from hans.core.errors import HansError, ParameterError


@dataclass(frozen=True)
class Request:
    model: str
    revision: str | None = None
    include: list[str] | None = None
    exclude: list[str] | None = None
    is_base: bool = False


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    commit: str


@contextmanager
def fetch(arguments: argparse.Namespace, request: Request) -> Iterator[Snapshot]:
    """The folder holds exactly the chosen files, whatever else the cache has of that commit."""
    try:
        import huggingface_hub.errors
        import huggingface_hub.utils
    except ImportError:
        raise ParameterError(
            f"{request.model} is no file, and fetching it from the Hub needs huggingface_hub"
        ) from None
    with _as_quiet_as(huggingface_hub, arguments.quiet):
        try:
            folder, sizes = _download(huggingface_hub, request)
        except HansError:
            raise
        except Exception as error:  # the library's errors have no common base
            folder, sizes = _cached(huggingface_hub, request, error, arguments.command != "compress")
    if files_in(folder) == sizes.keys():
        yield Snapshot(folder, folder.name)
        return
    with tempfile.TemporaryDirectory() as room:
        view = Path(room, request.model.rpartition("/")[2])
        for name in sizes:
            (view / name).parent.mkdir(parents=True, exist_ok=True)
            (view / name).symlink_to((folder / name).resolve())
        yield Snapshot(view, folder.name)


def _download(hub: Any, request: Request) -> tuple[Path, Sizes]:
    """The list comes first: without the Hub, snapshot_download returns whatever is cached."""
    info = hub.HfApi().model_info(request.model, revision=request.revision, files_metadata=True)
    sizes = _chosen(hub, request, {file.rfilename: file.size for file in info.siblings or ()})
    if not (request.include or request.exclude or request.is_base):
        point_out_formats(request.model, sizes)
    # By name first, which lets the cache find it offline; by commit if a push came in between.
    for revision in (request.revision, info.sha):
        folder = Path(
            hub.snapshot_download(
                request.model,
                revision=revision,
                allow_patterns=request.include,
                ignore_patterns=request.exclude,
            )
        )
        if folder.name == info.sha:
            break
    if lack := what_is_lacking(folder, sizes):
        raise _failure(request, f"after the download, its copy in {folder} {lack}")
    return folder, sizes


def _cached(hub: Any, request: Request, error: Exception, is_restoring: bool) -> tuple[Path, Sizes]:
    cause = _cause(hub, error)
    if isinstance(error, hub.errors.RevisionNotFoundError) and not is_restoring:
        raise _failure(request, cause) from error
    try:
        folder = Path(
            hub.snapshot_download(
                request.model, revision=request.revision, local_files_only=True, ignore_patterns="*"
            )
        )
    except Exception:
        raise _failure(request, cause) from error
    present: Sizes = dict.fromkeys(files_in(folder))
    if is_restoring and bytes_by_format(present):  # a delta checks all that it takes, so a part may do
        warnings.warn(f"{request.model}: {cause}; using what is in the cache", stacklevel=2)
        return folder, present
    try:
        listed = hub.get_cached_repo_tree(request.model, revision=folder.name)
    except Exception:  # older versions of the library keep no list
        raise _failure(
            request,
            f"{cause}; its cached copy may be partial. To use that as it is, name its folder, {folder}",
        ) from error
    sizes = _chosen(hub, request, {file.path: file.size for file in listed})
    if lack := what_is_lacking(folder, sizes):
        raise _failure(request, f"{cause}; its cached copy {lack}") from error
    warnings.warn(f"{request.model}: {cause}; using its cached commit {folder.name}", stacklevel=2)
    return folder, sizes


def _chosen(hub: Any, request: Request, sizes: Sizes) -> Sizes:
    names = hub.utils.filter_repo_objects(
        sizes, allow_patterns=request.include, ignore_patterns=request.exclude
    )
    chosen = {name: sizes[name] for name in names}
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in chosen):
        raise _failure(request, "it lists a file outside its own folder")
    if not chosen and sizes:
        raise ParameterError(f"--include and --exclude leave none of the files of {request.model}")
    if not chosen:
        raise _failure(request, "it lists no files")
    if bytes_by_format(sizes) and not bytes_by_format(chosen):
        warnings.warn(f"--include and --exclude leave none of the weights of {request.model}", stacklevel=2)
    return chosen


def _cause(hub: Any, error: BaseException) -> str:
    if isinstance(error, hub.errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, hub.errors.GatedRepoError):
        return "it is gated: ask for access on its page, and log in or set HF_TOKEN"
    if isinstance(error, hub.errors.RevisionNotFoundError):
        return "it has no such revision"
    if status in (401, 403):
        return f"the Hub refused with {status}: it does not exist, or needs a login or a valid HF_TOKEN"
    if isinstance(error, hub.errors.OfflineModeIsEnabled):
        return "the Hub is not asked in offline mode (HF_HUB_OFFLINE)"
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


def _failure(request: Request, cause: str) -> HansError:
    at = f" at {request.revision}" if request.revision else ""
    return HansError(f"{request.model} is no file, and could not be fetched from the Hub{at}: {cause}")


@contextmanager
def _as_quiet_as(hub: Any, is_quiet: bool) -> Iterator[None]:
    """The library's progress bars follow hans's own rule, and its log follows -q."""
    logger = logging.getLogger(hub.__name__)
    level = logger.level
    hides_bars = (is_quiet or not sys.stderr.isatty()) and not hub.utils.are_progress_bars_disabled()
    if hides_bars:
        hub.utils.disable_progress_bars()
    logger.setLevel(logging.CRITICAL if is_quiet else level)
    try:
        yield
    finally:
        logger.setLevel(level)
        if hides_bars:
            hub.utils.enable_progress_bars()
