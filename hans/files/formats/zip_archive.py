"""Zip archives whose members are stored as they are: PyTorch checkpoints and NumPy's .npz."""

import struct
import zipfile
import zlib
from itertools import pairwise

from hans.core.errors import ParameterError
from hans.core.limits import MAX_HEADER, MAX_TENSORS
from hans.files.formats import npy, pytorch
from hans.files.formats.contents import Contents
from hans.files.formats.problems import HeaderTooLong, NotUnderstood, TooManyTensors, Truncated
from hans.files.io.sources import Source, SourceFile

MALFORMED = zipfile.BadZipFile, zlib.error


class _Directory(SourceFile):
    """zipfile reads the directory whole, and then makes an object of every entry. So look at it first."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return self.readall()
        if size > MAX_HEADER:
            raise HeaderTooLong
        entries, overlap = 0, b""
        for piece in self._source.pieces(self._position, size):
            entries += (overlap + piece).count(b"PK\x01\x02")
            overlap = piece[-3:]
            if entries > MAX_TENSORS:
                raise TooManyTensors
        data = self._source.read(self._position, size)
        self._position += len(data)
        return data


def read(source: Source) -> Contents:
    if source.size is None:
        raise NotUnderstood("its directory is at its end, which a pipe cannot reach: pass the file itself")
    if not zipfile.is_zipfile(SourceFile(source)):
        raise Truncated("its directory is missing")
    try:
        members = zipfile.ZipFile(_Directory(source)).infolist()
    except OSError as error:
        raise NotUnderstood(f"its directory is unreadable ({error})") from error
    stored = {m.filename: _data_start(source, m) for m in members if m.compress_type == zipfile.ZIP_STORED}
    deflated = [member.filename for member in members if member.filename not in stored]
    problem = f"{len(deflated)} of its members are deflated, such as {deflated[0]!r}" if deflated else None
    pickle = next((name for name in stored if name.partition("/")[2] == "data.pkl"), None)
    if pickle:
        root = pickle.removesuffix("data.pkl")
        storages = {name.removeprefix(root + "data/"): start for name, start in stored.items()}
        order = stored.get(root + "byteorder")
        is_big_endian = bool(order and source.read(order, 3) == b"big")
        contents = pytorch.read_archived(source, stored[pickle], storages, is_big_endian)
        if any(member.filename.startswith(root + "constants/") for member in members):
            contents.problem = contents.problem or "it is TorchScript, with constants that have no names"
        return contents
    return _read_arrays(source, stored, problem)


def _read_arrays(source: Source, stored: dict[str, int], problem: str | None) -> Contents:
    contents = Contents("npz", problem=problem)
    starts = sorted(stored.values())
    following = dict(pairwise([*starts, source.size or 0]))
    if len(following) < len(starts):
        raise NotUnderstood("its members overlap")
    for name, start in stored.items():
        try:
            if source.read(start, 8).startswith(npy.MAGIC):
                tensor, block = npy.read_array(source, start, following[start], name.removesuffix(".npy"))
                contents.tensors.append(tensor)
                contents.blocks.append(block)
        except (NotUnderstood, ParameterError) as error:
            contents.problem = f"member {name!r} is not an array of numbers: {error!s:.1000}"
    if not contents.tensors:
        raise NotUnderstood(contents.problem or "it holds neither a checkpoint nor arrays")
    return contents


def _data_start(source: Source, member: zipfile.ZipInfo) -> int:
    if not 0 <= member.header_offset < (source.size or 0):
        raise NotUnderstood(f"member {member.filename!r} lies outside it")
    name_length, extra_length = struct.unpack("<HH", source.read(member.header_offset + 26, 4))
    return int(member.header_offset + 30 + name_length + extra_length)
