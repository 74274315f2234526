"""NumPy, imported on first use. Whole files do not need it, and it loads as slowly as a model compresses."""

from typing import TYPE_CHECKING

__all__ = ["np"]

if TYPE_CHECKING:
    import numpy as np
else:

    class _NumPy:
        def __getattr__(self, name):
            import numpy

            setattr(self, name, value := getattr(numpy, name))
            return value

    np = _NumPy()
