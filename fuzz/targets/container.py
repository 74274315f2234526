"""The container: restored, read in place, listed and verified.

Parts: the version and flags, the index's JSON, and then the records.
A record of quantised blocks has its head, and then its fields uncoded, each after a `FIELD`.
"""

import contextlib
import functools
import io
import json
import struct
import tempfile
from pathlib import Path

import numpy as np
import zstandard

from fuzz import parts
from fuzz.checks import MAX_OUTPUT, Pipe, attempt, restored, tensors_of
from fuzz.repair import resealed_frame
from fuzz.targets.model_file import arrays, gguf_file, safetensors_parts
from hans import compress, compress_file, decompress, save, save_file
from hans.cli import info, verify
from hans.cli.arguments import parse
from hans.codec import Frame, checksum
from hans.core.view import view_of
from hans.files.container import records
from hans.files.container._runs import read_record, record_header
from hans.files.container.in_place import Container
from hans.files.container.loans import chunk_checks
from hans.files.io.sources import open_source
from hans.files.io.suffixes import SOLID_MARK
from tests.codec.samples import bell
from tests.files import forged
from tests.files.quantised_samples import KINDS, awkward_weights, blocks_entry, random_blocks

KEEP_LISTS, WITH_BASE, AS_JSON, INDEX_IS_ZSTD, AS_LINK = 2, 4, 8, 16, 32
RECORD = struct.Struct(
    "<BBII"
)  # kind, note length, original length, content; the note and the payload follow
BASE = {"w": bell((10, 16)).astype("f2")}
WIDER = {"w": BASE["w"].astype("f4")}
WEIGHTS = {"F16": awkward_weights("F16", 2), "Q6_K": random_blocks("Q6_K", 2)}
FIELD, HEAD_SIZE = b"\xfe|field|", 10


@functools.cache
def _folder():
    folder = tempfile.TemporaryDirectory()
    save_file(BASE | WEIGHTS, Path(folder.name, "base"))
    save_file(BASE, Path(folder.name, "last"), base=WIDER)
    save_file(BASE, Path(folder.name, "lender.hans"))
    Path(folder.name, SOLID_MARK).touch()
    return folder


def _path(name):
    return str(Path(_folder().name, name))


@functools.cache
def _arguments(*words):
    return parse([*words, "--threads", "1", "--quiet"])


def run(data):
    options, pieces = parts.split(data, 2)
    container = data[1:] if options & parts.AS_IT_IS else assembled(options, *pieces)
    base = _path("base") if options & WITH_BASE else None
    original = attempt(restored, Pipe(container), base=base, max_output_size=MAX_OUTPUT)
    assert original == attempt(restored, io.BytesIO(container), base=base, max_output_size=MAX_OUTPUT)
    if original is not None and base is None:
        in_place = attempt(lambda: Container(open_source(io.BytesIO(container)), None, 1).read(0, MAX_OUTPUT))
        assert in_place == original
    attempt(tensors_of, container, base=base)
    if options & AS_LINK:
        last = attempt(restored, _path("last"), base=[_path("base"), io.BytesIO(container)])
        assert last is None or last.endswith(BASE["w"].tobytes())
    Path(_path("input.hans")).write_bytes(container)
    if container[5:6] >= bytes([records.HAS_LENDERS]):  # it can reach its lenders only by its path
        whole = attempt(restored, _path("input.hans"), max_output_size=MAX_OUTPUT)
        with open_source(_path("input.hans")) as file:
            assert whole is None or whole == Container(file, None, 1).read(0, MAX_OUTPUT)
    flags = ["--json"] if options & AS_JSON else []
    with contextlib.redirect_stdout(io.StringIO()):
        attempt(info.run, _arguments("info", *flags), _path("input.hans"))
        attempt(
            verify.run, _arguments("verify", *flags, *(["--base", base] if base else [])), _path("input.hans")
        )


def assembled(options, start, text, *listed):
    version, flags = start.ljust(2, b"\0")[:2]
    container, lists = records.preamble(flags, version), {"sizes": [], "lengths": [], "checks": []}
    for part in listed:
        kind, note_size, size, content = RECORD.unpack_from(part.ljust(RECORD.size))
        note, payload = part[RECORD.size :][:note_size], part[RECORD.size + note_size :]
        if kind == records.Kind.FRAME:
            payload = resealed_frame(payload)
            if frame := attempt(Frame, view_of(payload, "frame"), "frame"):
                content = frame.checksum
        elif kind == records.Kind.REPEAT:
            content = checksum(payload)
        elif kind == records.Kind.BLOCKS:
            head, *fields = payload.split(FIELD)
            payload, content = head + b"".join(map(compress, fields)), checksum(head)
        record = record_header(kind, note, len(payload), sum(lists["sizes"]), size, content) + payload
        for numbers, number in zip(lists.values(), (size, len(record), content), strict=True):
            numbers.append(number)
        container += record
    if not options & KEEP_LISTS:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            text = json.dumps(json.loads(text) | lists).encode()
    index, size = text if options & INDEX_IS_ZSTD else zstandard.compress(text, 1), sum(lists["sizes"])
    header = record_header(records.Kind.INDEX, b"", len(index), size, 0, checksum(index))
    return container + header + index + records.trailer(len(container), size)


def disassembled(container):
    source, listed = open_source(io.BytesIO(container)), []
    record = read_record(source, records.PREAMBLE.size, 0, container[5])
    while record.kind != records.Kind.INDEX:
        fields = RECORD.pack(record.kind, len(record.note), record.size, record.content)
        payload = container[record.payload_start : record.end]
        if record.kind == records.Kind.BLOCKS:
            frames = (b"\x89HNT" + rest for rest in payload[HEAD_SIZE:].split(b"\x89HNT")[1:])
            payload = FIELD.join([payload[:HEAD_SIZE], *map(decompress, frames)])
        listed.append(fields + record.note + payload)
        record = read_record(source, record.end, record.offset + record.size, container[5])
    return container[4:6], zstandard.decompress(container[record.payload_start : record.end]), *listed


def _borrowers():
    """A repeat, a delta, one with a cast, and a container that borrows from itself."""
    data, start = BASE["w"].tobytes(), len(restored(_path("lender.hans"))) - BASE["w"].nbytes
    checks = chunk_checks(memoryview(data))
    for name in ("lender.hans", "input.hans"):
        key = f"{name}\0{start}"
        entries = [(records.Kind.REPEAT, records.base_note(key, 0), len(data), checksum(checks), checks)]
        for x, cast in ((BASE["w"], ""), (WIDER["w"], "\0float16\0float32")):
            kind, _, *rest = forged.frame_entry(x.tobytes(), compress(x, base=x))
            entries.append((kind, records.base_note(key + cast, 0), *rest))
        yield parts.join(0, *disassembled(forged.container(entries, records.HAS_LENDERS, lenders=[name])))


def seeds():
    header, body = safetensors_parts()
    files = [struct.pack("<Q", len(header)) + header + body, gguf_file(3, ">"), b"plain text " * 30, b""]
    for array in arrays():
        np.save(file := io.BytesIO(), array)
        files.append(file.getvalue())
    for number, (file, base) in enumerate([*((file, None) for file in files), (files[0], _path("base"))]):
        compress_file(io.BytesIO(file), output := io.BytesIO(), base=base)
        options = WITH_BASE * bool(base) | AS_JSON * (number % 2)
        start, text, *listed = disassembled(output.getvalue())
        yield parts.join(options, start, text, *listed)
        if number == 0:
            yield parts.join(options | parts.AS_IT_IS, output.getvalue())
            yield parts.join(options | KEEP_LISTS, start, text, *listed)
            yield parts.join(options | KEEP_LISTS | INDEX_IS_ZSTD, start, zstandard.compress(text), *listed)
    for base in (BASE, {"w": np.asfortranarray(BASE["w"]), "tied": BASE["w"]}):  # long notes
        for tensors in (WIDER, WIDER | {"tied": WIDER["w"]}):
            yield parts.join(WITH_BASE | AS_LINK, *disassembled(save(tensors, base=base)))
    yield from _borrowers()
    for number, label in enumerate(KINDS):
        name = (None, *WEIGHTS)[number % 3]
        entry = blocks_entry(label, random_blocks(label, 2, number), name, WEIGHTS.get(name), name)
        flags = records.HAS_BLOCKS | records.HAS_BASE * bool(name)
        yield parts.join(WITH_BASE * bool(name), *disassembled(forged.container([entry], flags)))
