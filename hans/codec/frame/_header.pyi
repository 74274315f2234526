from hans.core.dtypes import DType

FRAME_MAGIC: bytes
OPERATOR_MAGIC: bytes
PATCH_MAGIC: bytes
CONTAINER_MAGIC: bytes
KINDS: dict[bytes, str]

def raise_for_segment(status: int, index: int, count: int, what: str) -> None: ...

class Description:
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
