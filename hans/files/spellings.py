"""The names that the safetensors library gives to arguments."""

from typing import Any

from hans.core.errors import ParameterError, missing


def either(name: str, value: Any, alias: str, aliased: Any) -> Any:
    if value is None and aliased is None:
        raise missing(name)
    if value is not None and aliased is not None:
        raise ParameterError(f"{name} and {alias} are two names for one argument: give only one")
    return aliased if value is None else value


def check_backend(backend: str) -> None:
    """Both read alike here: what must be decoded cannot be mapped."""
    if backend not in ("mmap", "pread"):
        raise ParameterError(f'backend must be "mmap" or "pread", not {backend!r}')
