from collections.abc import Callable

from hans.codec.frame._header import Description
from hans.core.view import TensorView

MAX_HEADER: int

def probe_positions(size: int) -> list[int]: ...
def probe_host(view: TensorView, size: int) -> bytes: ...
def header_size(source: TensorView) -> int: ...
def make_header(
    source: TensorView,
    flags: int,
    capacity: int,
    fixed_used: int,
    var_used: int,
    mantissa_probes: bytes,
    var_probes: bytes,
    directory: bytes,
) -> bytes: ...

class Header(Description):
    def __init__(self, prefix: bytes) -> None: ...
    @property
    def reshuff(self) -> bool: ...
    @property
    def used(self) -> tuple[int, int]: ...
    def check_buffers(
        self,
        mantissa: TensorView,
        fixed: TensorView,
        var: TensorView,
        probe: Callable[[TensorView, int], bytes],
    ) -> None: ...
    def locate(
        self, read_fixed: Callable[[int, int], bytes], read_var: Callable[[int, int], bytes]
    ) -> bytearray: ...
