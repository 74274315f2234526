from hans.codec._header import Description
from hans.core.dtypes import DType
from hans.core.view import TensorView

MAX_HEADER: int
MIN_ELEMENTS: int
ELEMENT_MULTIPLE: int
DTYPES: tuple[DType, ...]

def segment_count(n: int, itemsize: int) -> int: ...

class Header(Description):
    def __init__(self, fixed: TensorView) -> None: ...
    @property
    def reshuff(self) -> bool: ...
    @property
    def used(self) -> tuple[int, int]: ...
