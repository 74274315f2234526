"""compress_file and decompress_file."""

from hans.codec import check_level
from hans.core.results import check_output_size
from hans.files.container.base import open_base
from hans.files.container.base_links import BaseLike
from hans.files.container.batches import Options
from hans.files.converting import convert
from hans.files.io.locations import located
from hans.files.io.sources import PathOrFile
from hans.files.io.urls import StorageOptions, for_base
from hans.files.rebasing import original_of
from hans.files.transfer import Action, Settings


def compress_file(
    src: PathOrFile,
    dst: PathOrFile,
    *,
    level: str = "small",
    base: BaseLike | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    old_base: BaseLike | None = None,
    storage_options: StorageOptions = None,
    solid: bool = False,
) -> None:
    """Compress a file or a folder, so that `decompress_file` restores it byte for byte.

    `src` and `dst` are paths or binary file objects, pipes included. `base` is an earlier version of the
    model, as a file or a folder, plain or compressed, or as a mapping of names to tensors; restoring then
    needs it too. A base that is a delta is given with its own, in a list from the oldest on. A path gets its
    file complete or not at all. A truncated model or a Git LFS pointer is compressed with a warning.

    With `old_base`, `src` is a delta against that, and `dst` restores to the same original without it.

    With `solid`, the models in the folder `src` are stored against each other, with bases that hans chooses.
    If `dst` is such an archive already, it gains what it lacks.

    `src` and the bases may be URLs, which fsspec opens with `storage_options`. A base may be a Hub id.
    """
    level, options = check_level(level), Options(threads)
    with (
        located(src, storage_options) as reached,
        open_base(for_base(base, src, storage_options), threads) as opened,
        open_base(for_base(old_base, src, storage_options), threads, delta=reached) as old,
        original_of(reached, dst, opened, old, overwrite, options) as source,
    ):
        convert(
            Action.COMPRESS, source, dst, Settings(level, opened, overwrite, None, options), solid=bool(solid)
        )


def decompress_file(
    src: PathOrFile,
    dst: PathOrFile,
    *,
    base: BaseLike | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    max_output_size: int | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Restore a file or a folder that `compress_file` or `save_file` wrote, checking every byte."""
    check_output_size(0, max_output_size)
    with (
        located(src, storage_options) as reached,
        open_base(for_base(base, src, storage_options), threads, delta=reached) as opened,
    ):
        convert(
            Action.DECOMPRESS,
            reached,
            dst,
            Settings("small", opened, overwrite, max_output_size, Options(threads)),
        )
