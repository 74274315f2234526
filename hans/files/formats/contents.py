"""What a model file holds, and where."""

from hans.files.formats._tensor import Tensor, row_major


class Contents:
    """`blocks` are the row-major arrays that the file is coded as: the tensors, or the storages under them.

    `problem` says why the file was not understood, or not wholly.
    """

    def __init__(
        self,
        format: str,
        tensors: list[Tensor] | None = None,
        blocks: list[Tensor] | None = None,
        metadata: dict[str, str] | None = None,
        problem: str | None = None,
        is_suspect: bool = False,
        is_past_limit: bool = False,
    ) -> None:
        self.format, self.tensors, self.blocks = format, tensors or [], blocks or []
        self.metadata, self.problem, self.is_past_limit = metadata, problem, is_past_limit
        self.is_suspect = is_suspect  # the problem is one that the user should hear of

    def fit_to(self, size: int) -> None:
        """Drop the tensors that lie beyond the end of the file."""
        needed = max((tensor.end for tensor in (*self.tensors, *self.blocks) if tensor.nbytes), default=0)
        if needed > size:
            self.tensors = [tensor for tensor in self.tensors if tensor.end <= size]
            self.problem = f"it is truncated: it has {size} bytes, and its tensors need {needed}"
            self.is_suspect = True


def as_stored(tensor: Tensor) -> Tensor | None:
    """The row-major array that a tensor is a transposition of, if it has no gaps."""
    axes = sorted(axis for axis in zip(tensor.byte_strides, tensor.shape, strict=True) if axis[1] != 1)[::-1]
    shape = tuple(length for _, length in axes)
    if tuple(step for step, _ in axes) != row_major(shape, tensor.dtype.itemsize):
        return None
    return Tensor(tensor.name, tensor.dtype, shape, tensor.offset)
