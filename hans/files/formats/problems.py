"""Why a file's tensors cannot be found."""

from hans.core.limits import MAX_HEADER, MAX_NESTING, MAX_RANK, MAX_TENSORS


class NotUnderstood(Exception):
    """The file looks like a known format, but its tensors cannot be found."""


class Truncated(NotUnderstood):
    """The file ends within its header."""


class PastLimit(NotUnderstood):
    """The file may well be sound."""

    def __init__(self, excess: str) -> None:
        super().__init__(f"it is past a limit: {excess}")


class HeaderTooLong(PastLimit):
    def __init__(self, limit: int = MAX_HEADER) -> None:
        super().__init__(f"its header is longer than {limit} bytes")


class TooManyTensors(PastLimit):
    def __init__(self) -> None:
        super().__init__(f"it has more than {MAX_TENSORS} tensors")


class TooManyDimensions(PastLimit):
    def __init__(self) -> None:
        super().__init__(f"a tensor has more than {MAX_RANK} dimensions")


class TooDeep(PastLimit):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_NESTING} deep")
