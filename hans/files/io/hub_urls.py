"""hf:// URLs name a branch, which may move while a model is read. A new version often has the same size."""

import copy
import errno
import re

from hans.files.io.transports import Dropped, described, file_system
from hans.files.io.urls import Url

_COMMIT = re.compile(r"[0-9a-f]{40}")


def pinned(url: Url) -> Url:
    """The same file or folder, under the same name, at the commit that its branch has now."""
    if not url.address.startswith("hf://") or url.is_pinned:
        return url
    system, path = file_system(url)
    from huggingface_hub import HfApi

    try:
        system.invalidate_cache(path)  # fsspec shares file systems, and they remember what was missing
        place = system.resolve_path(path)
        if not hasattr(place, "revision"):  # a bucket has no commits
            return url
        commit = place.revision
        if not _COMMIT.fullmatch(commit):
            hub = HfApi(endpoint=system.endpoint, token=system.token)
            commit = hub.repo_info(place.repo_id, revision=commit, repo_type=place.repo_type, timeout=60).sha
    except Exception as error:
        failure = described(url, error)
        is_unnamed = isinstance(failure, Dropped)
        raise (OSError(errno.EIO, str(failure), url.name) if is_unnamed else failure) from error
    kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
    url = copy.copy(url)
    url.address, url.is_pinned = f"hf://{kind}{place.repo_id}@{commit}/{place.path_in_repo}", True
    return url
