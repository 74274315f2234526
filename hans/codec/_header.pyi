from hans.core.dtypes import DType

FRAME_MAGIC: bytes
OPERATOR_MAGIC: bytes
CONTAINER_MAGIC: bytes
KINDS: dict[bytes, str]

class Description:
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
