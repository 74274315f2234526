"""Models named by their Hub id: all the files that were asked for, of one commit, or an error."""

import glob
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hans.core.errors import HansError, ParameterError
from hans.files.hub.layout import CachedModel, cache_root, hub_library, make_link, with_suffix
from hans.files.hub.listing import Sizes, bytes_by_format, what_is_lacking
from hans.files.io.suffixes import SUFFIX


class NotFetchedError(HansError, FileNotFoundError):
    """The name may have been meant as a path."""


@dataclass(frozen=True)
class Request:
    model: str
    revision: str | None = None
    include: list[str] | None = None
    exclude: list[str] | None = None
    choose: Callable[[Sizes], Sizes] = dict  # among the files that the patterns leave
    may_be_partial: bool = False  # without the Hub; for a reader that checks all that it takes
    is_silent_offline: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # the library's, such as cache_dir and token

    @property
    def cached(self) -> CachedModel:
        return CachedModel.named(self.model, cache_root(self.options.get("cache_dir")))


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    commit: str
    files: dict[str, Path]  # where the cache has each


def library_for(request: Request) -> Any:
    return hub_library(f"{request.model} is no file, and fetching it from the Hub")


@contextmanager
def fetch(request: Request) -> Iterator[Snapshot]:
    """The folder holds exactly the chosen files, whatever else the cache has of that commit.

    One that the cache holds compressed is not downloaded again, and has the suffix.
    """
    hub = library_for(request)
    try:
        folder, sizes = _download(hub, request)
    except HansError:
        raise
    except Exception as error:  # the library's errors have no common base
        folder, sizes = _cached(hub, request, error)
    files = {name: path for name, path in request.cached.files(folder).items() if name in sizes}
    if request.cached.entries(folder) == sorted(folder / name for name in sizes):
        yield Snapshot(folder, folder.name, files)
        return
    with tempfile.TemporaryDirectory() as room:
        view = Path(room, request.model.rpartition("/")[2])
        view.mkdir()
        for path in files.values():
            (link := view / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
        yield Snapshot(view, folder.name, files)


def _download(hub: Any, request: Request) -> tuple[Path, Sizes]:
    """The list comes first: without the Hub, snapshot_download returns whatever is cached."""
    if request.options.get("local_files_only"):
        raise hub.errors.OfflineModeIsEnabled
    info = hub.HfApi(token=request.options.get("token")).model_info(
        request.model, revision=request.revision, files_metadata=True
    )
    listed = {file.rfilename: file for file in info.siblings or ()}
    sizes = _chosen(hub, request, {name: file.size for name, file in listed.items()})
    kept = set()
    if not request.options.get("force_download"):
        kept = {name for name in sizes if _link_compressed(request.cached, info.sha, listed[name])}
    wanted = [glob.escape(name) for name in sizes if name not in kept]
    # By name first, which lets the cache find it offline; by commit if a push came in between.
    for revision in (request.revision, info.sha):
        patterns = {"allow_patterns": wanted} if wanted else {"ignore_patterns": "*"}
        folder = Path(hub.snapshot_download(request.model, revision=revision, **patterns, **request.options))
        if folder.name == info.sha:
            break
    folder = request.cached.snapshot(folder.name)
    if lack := what_is_lacking(request.cached.files(folder), sizes):
        raise _failure(request, f"after the download, its copy in {folder} {lack}")
    return folder, sizes


def _link_compressed(cached: CachedModel, commit: str, file: Any) -> bool:
    """Whether the cache has it compressed. A new commit often has the weights of an earlier one."""
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        return False
    link = with_suffix(cached.folder / "snapshots" / commit / file.rfilename)
    if link.is_symlink() and link.readlink().name.endswith(SUFFIX):
        return link.is_file()
    tag = file.lfs.sha256 if file.lfs else file.blob_id
    blob = cached.folder / "blobs" / f"{tag}{SUFFIX}"
    if not re.fullmatch(r"[0-9a-f]+", tag or "") or not blob.is_file() or link.exists():
        return False
    with cached.locked(tag):
        if blob.is_file():
            link.parent.mkdir(parents=True, exist_ok=True)
            make_link(link, blob)
    return link.is_file()


def _cached(hub: Any, request: Request, error: Exception) -> tuple[Path, Sizes]:
    cause = _cause(hub, error)
    folder = request.cached.snapshot(request.revision or "main")
    if not folder.is_dir() or (
        isinstance(error, hub.errors.RevisionNotFoundError) and not request.may_be_partial
    ):
        raise _failure(request, cause) from error
    files = request.cached.files(folder)
    if request.may_be_partial and bytes_by_format({name.removesuffix(SUFFIX): None for name in files}):
        if not (request.is_silent_offline and isinstance(error, hub.errors.OfflineModeIsEnabled)):
            warnings.warn(f"{request.model}: {cause}; using what is in the cache", stacklevel=2)
        return folder, request.choose(dict.fromkeys(files))
    try:
        listed = hub.get_cached_repo_tree(
            request.model, revision=folder.name, cache_dir=request.options.get("cache_dir")
        )
    except Exception:  # older versions of the library keep no list
        raise _failure(
            request,
            f"{cause}; its cached copy may be partial. To use that as it is, name its folder, {folder}",
        ) from error
    sizes = _chosen(hub, request, {file.path: file.size for file in listed})
    if lack := what_is_lacking(files, sizes):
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
    return request.choose(chosen)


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
    return NotFetchedError(f"{request.model} is no file, and could not be fetched from the Hub{at}: {cause}")
