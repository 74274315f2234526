"""One file to one file: compressed, restored or copied, and the check that this was done."""

import enum
from typing import Any, NamedTuple

from hans.core.errors import HansError
from hans.core.results import check_output_size
from hans.files.container.base import Base
from hans.files.container.batches import Options
from hans.files.container.guards import check_safe
from hans.files.container.unpacking import unpack
from hans.files.io.outputs import Output, open_output
from hans.files.io.sources import FileSource, Source, new_buffer, open_source, same_bytes


class Action(enum.Enum):
    COMPRESS = enum.auto()
    DECOMPRESS = enum.auto()
    COPY = enum.auto()


class Settings:
    """What all the files of one call share, and their totals so far."""

    def __init__(
        self,
        level: str = "small",
        base: Base | None = None,
        overwrite: bool = False,
        max_output_size: int | None = None,
        options: Options | None = None,
    ) -> None:
        self.level, self.base, self.overwrite = level, base, overwrite
        self.max_output_size, self.options = max_output_size, options or Options()
        self.bytes_read = self.bytes_written = self.files_skipped = 0


class Transfer(NamedTuple):
    action: Action
    source: Any
    target: Any
    place: str = ""

    def check_safe(self, settings: Settings) -> None:
        check_safe(self.source, self.target, settings.base, self.action is Action.COMPRESS)

    def run(self, settings: Settings) -> None:
        with (
            open_source(self.source) as source,
            open_output(self.target, settings.overwrite, source) as output,
        ):

            def write(data: memoryview) -> None:
                check_output_size(settings.bytes_written + len(data), settings.max_output_size)
                output.write(data)
                settings.bytes_written += len(data)

            self._convert(source, Output(write, output.written), settings)
            settings.bytes_read += source.size if source.size is not None else source.position

    def is_done(self, settings: Settings) -> bool:
        """Whether the target holds exactly what the source does, by reading both in full."""
        quiet = settings.options._replace(progress=lambda _: None)
        with open_source(self.source) as source, open_source(self.target) as target:
            if self.action is Action.COPY:
                return source.size == target.size and same_bytes(source, 0, target, 0, source.size or 0)
            packed, plain = (target, source) if self.action is Action.COMPRESS else (source, target)
            position = 0

            def compare(data: memoryview) -> None:
                nonlocal position
                if plain.read(position, len(data)) != bytes(data):
                    raise HansError("they differ")
                position += len(data)

            try:
                unpack(packed, compare, settings.base, quiet, max_output_size=settings.max_output_size)
            except HansError:
                return False
            return position == plain.size

    def _convert(self, source: Source, output: Output, settings: Settings) -> None:
        source.expect([(0, source.size or 0)])
        if self.action is Action.COMPRESS:
            from hans.files.container.packing import pack  # restoring starts sooner without it

            pack(source, output.write, settings.level, settings.base, self.place, settings.options)
        elif self.action is Action.DECOMPRESS:
            unpack(
                source,
                output.write,
                settings.base,
                settings.options,
                written=output.written,
                max_output_size=settings.max_output_size,
            )
        else:
            buffer, position = new_buffer(1 << 20), 0
            while count := source.read_into(position, buffer):
                output.write(buffer[:count])
                settings.options.progress(count)
                position += count
            _check_copy(source, output.written, position)


def _check_copy(source: Source, copy: Source | None, size: int) -> None:
    """Reads the source again, since a write through a mapping need not change its time."""
    is_same = size == source.size and (copy is None or same_bytes(source, 0, copy, 0, size))
    if not is_same or (isinstance(source, FileSource) and source.has_changed()):
        raise HansError(f"{source.name} changed while it was being copied")
