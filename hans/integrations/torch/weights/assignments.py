"""Makes `plain.data = weight` work.

That copies the address of the weight's memory, which is null, and calls no method of the weight's class.
But it first asks an operator whether the two tensors suit each other, and there the weight can get memory.
"""

from functools import cache, partial
from typing import Any

import torch

_CAN_ASSIGN = torch.ops.aten._has_compatible_shallow_copy_type.default


def _before_assignment(kind: Any, target: torch.Tensor, source: Any) -> Any:
    if isinstance(source, kind) and not isinstance(target, kind):
        source._pinned()
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return _CAN_ASSIGN.decompose(target, source)


@cache  # which keeps the registration alive
def watch_data_assignments(kind: Any) -> torch.library.Library:
    """`kind` is the class of compressed weights. Plain tensors lack the key, so theirs go as before."""
    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    library.impl(_CAN_ASSIGN, partial(_before_assignment, kind), "PythonTLSSnapshot")  # type: ignore[no-untyped-call]
    return library
