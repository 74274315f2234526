"""A writer's hold on a solid archive, and the refusal of writes that would break one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hans.core.errors import ParameterError
from hans.files.folders.claiming import locked
from hans.files.io.roots import roots_of
from hans.files.solid.debts import Debts, containers_under, real


@contextmanager
def held(roots: Iterable[Path]) -> Iterator[None]:
    with ExitStack() as cleanup:
        for root in roots:
            cleanup.enter_context(locked(root, root))
        yield


def check_lend_nothing(paths: Iterable[Path]) -> None:
    """For files or folders that are about to be replaced or deleted."""
    going: dict[Path, set[Path]] = {}
    for path in paths:
        if os.path.lexists(path) and not path.is_symlink() and (roots := roots_of(path := real(path))):
            going.setdefault(roots[-1], set()).update(containers_under(path) if path.is_dir() else [path])
    for root, files in going.items():
        borrowers = Debts(path for path in containers_under(root) if path not in files).borrowers
        for lender in sorted(files & borrowers.keys()):
            raise ParameterError(
                f"{borrowers[lender][0]} depends on {lender}, and would be lost with it:"
                " `hans remove` takes a member out of a solid archive"
            )
