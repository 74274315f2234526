"""A patch's bytes: a preamble, a frame for each tensor, a frame of their names, and a checksum."""

import io
import json
from typing import Any, NamedTuple

from hans.codec import KINDS, PATCH_MAGIC, Frame, FrameSet, checksum, encode_frame
from hans.core.dtypes import UINT8
from hans.core.errors import CorruptDataError, ParameterError, UnsupportedFormatError
from hans.core.limits import MAX_HEADER
from hans.core.view import view_of

_PREAMBLE = PATCH_MAGIC + b"\x01\x00"  # version and flags
_CHECK = 4


class Part(NamedTuple):
    names: list[str]  # several, if they are tied
    frame: Frame
    stored: memoryview


class PatchWriter:
    def __init__(self) -> None:
        self._output, self._check = io.BytesIO(), 0
        self.write(_PREAMBLE)

    def write(self, data: bytes | memoryview) -> None:
        self._output.write(data)
        self._check = checksum(data, self._check)

    def finish(self, names: list[list[str]]) -> bytes:
        text = json.dumps({"names": names}, separators=(",", ":")).encode()
        if len(text) > MAX_HEADER:
            raise ParameterError(f"the names take {len(text)} bytes, and a patch allows {MAX_HEADER}")
        self.write(encode_frame(view_of(text, "names"), UINT8, (), "small", None, 1))
        self.write(self._check.to_bytes(_CHECK, "little"))
        return self._output.getvalue()


def read_patch(patch: Any) -> list[Part]:
    rest, frames = _checked_frames(patch), []
    while rest:
        frame = Frame(view_of(rest, "patch"), "the patch")
        length = frame.start_of(frame.count)
        frame.check_length(min(length, len(rest)))
        frames.append((frame, rest[:length]))
        rest = rest[length:]
    if not frames or frames[-1][0].has_base or not all(frame.has_base for frame, _ in frames[:-1]):
        raise CorruptDataError("the patch is malformed: it must hold deltas, and then their names")
    names = _read_names(*frames.pop())
    if len(names) != len(frames):
        raise CorruptDataError(f"the patch is malformed: it names {len(names)} of its {len(frames)} tensors")
    return [Part(group, *frame) for group, frame in zip(names, frames, strict=True)]


def _checked_frames(patch: Any) -> memoryview:
    view = view_of(patch, "patch")
    data = (
        view.array().reshape(-1).view("u1").data if view.contiguous else memoryview(view.read(0, view.nbytes))
    )
    magic, check = bytes(data[: len(PATCH_MAGIC)]), int.from_bytes(data[-_CHECK:], "little")
    body = data[len(PATCH_MAGIC) : -_CHECK]
    is_intact = len(data) >= len(_PREAMBLE) + _CHECK and checksum(body, checksum(PATCH_MAGIC)) == check
    if not is_intact and not PATCH_MAGIC.startswith(magic):
        kind = KINDS.get(magic)
        raise UnsupportedFormatError(
            f"patch is {kind}" if kind else "patch was not written by hans.make_patch"
        )
    if not is_intact or magic != PATCH_MAGIC:
        raise CorruptDataError("the patch is damaged or truncated: it fails its checksum")
    if data[: len(_PREAMBLE)] != _PREAMBLE:
        raise UnsupportedFormatError(
            f"the patch has format version {body[0]} and flags {body[1]:#04x}; upgrade hans to read it"
        )
    return body[2:]


def _read_names(frame: Frame, stored: memoryview) -> list[list[str]]:
    if frame.nbytes > MAX_HEADER:
        raise UnsupportedFormatError(f"the patch's names take {frame.nbytes} bytes, more than {MAX_HEADER}")
    try:
        index = json.loads(FrameSet.of(stored, "the patch's list of names").read_all(None, 1).decode())
    except (ValueError, RecursionError) as error:
        raise CorruptDataError(f"the patch's list of names is malformed: {error}") from error
    if isinstance(index, dict) and (unknown := [k for k in index if k != "names" and not k.startswith("_")]):
        raise UnsupportedFormatError(
            f"the patch has the unknown key {unknown[0]!r:.80}; upgrade hans to read it"
        )
    groups = index.get("names") if isinstance(index, dict) else None
    if isinstance(groups, list) and all(group and isinstance(group, list) for group in groups):
        names = [name for group in groups for name in group]
        if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
            return groups
    raise CorruptDataError("the patch's list of names is malformed")
