"""Containers that hans would not write, with every checksum right."""

import io
import json

import zstandard

import hans
from hans.codec import Frame, checksum
from hans.core.view import view_of
from hans.files.container import records
from hans.files.container._runs import record_header


def container(entries=(), flags=0, version=1, index=None, **fields):
    """`entries` are (kind, note, size, content, payload). `index` stands in for the index's payload."""
    data, lists = records.preamble(flags, version), {"sizes": [], "lengths": [], "checks": []}
    for kind, note, size, content, payload in entries:
        record = record_header(kind, note, len(payload), sum(lists["sizes"]), size, content) + payload
        for numbers, number in zip(lists.values(), (size, len(record), content), strict=True):
            numbers.append(number)
        data += record
    fields = {"format": "npz", "problem": None, "metadata": None, "tensors": [], **lists, **fields}
    size = sum(lists["sizes"] if index else fields["sizes"])
    index = index or zstandard.compress(json.dumps(fields).encode())
    header = record_header(records.Kind.INDEX, b"", len(index), size, 0, checksum(index))
    return data + header + index + records.trailer(len(data), size)


def frame_entry(data, frame=None):
    frame = frame or hans.compress(data)
    return records.Kind.FRAME, b"", len(data), Frame(view_of(frame, "frame"), "frame").checksum, frame


def copy_entry(data, offset):
    return records.Kind.COPY, records.COPY_NOTE.pack(offset), len(data), checksum(data), b""


def restore(data, **options):
    hans.decompress_file(io.BytesIO(data), restored := io.BytesIO(), **options)
    return restored.getvalue()


def load(data, **options):
    return hans.load_file(io.BytesIO(data), **options)
