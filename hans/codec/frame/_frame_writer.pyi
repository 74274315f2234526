from hans.core.dtypes import DType
from hans.core.view import TensorView

class FrameWriter:
    count: int
    bound: int
    def add(
        self,
        source: TensorView,
        coded_as: DType,
        shape: tuple[int, ...],
        level: str,
        base: TensorView | None = None,
        *,
        gap: int = 0,
        always_try_zstd: bool = False,
    ) -> None: ...
    def write(self, threads: int | None = None) -> bytes: ...
    def write_into(self, output: TensorView, threads: int | None = None) -> int: ...
    def places(self) -> list[tuple[int, int, int]]: ...

def frame_bound(nbytes: int) -> int: ...
def encode_frame(
    source: TensorView,
    coded_as: DType,
    shape: tuple[int, ...],
    level: str,
    base: TensorView | None = None,
    threads: int | None = None,
) -> bytes: ...
