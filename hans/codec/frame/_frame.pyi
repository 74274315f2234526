from hans.codec.frame._header import Description
from hans.core.view import TensorView

class Frame(Description):
    segment_size: int
    count: int
    checksum: int
    is_bytes: bool
    has_base: bool
    def __init__(self, view: TensorView, what: object) -> None: ...
    def start_of(self, segment: int) -> int: ...
    def check_length(self, length: int) -> None: ...
