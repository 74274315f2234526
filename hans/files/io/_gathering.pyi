from typing import Any

from hans.core.view import TensorView
from hans.files.io.sources import Source

def join_into(views: list[TensorView], number: int, offset: int, buffer: memoryview) -> int: ...
def sample_checksums(source: Source, blocks: list[Any]) -> list[int]: ...
