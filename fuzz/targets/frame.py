"""The frame, on every instruction set. Parts: description, segment size, base, and segments."""

import contextlib

import numpy as np

from fuzz import parts
from fuzz.checks import MAX_OUTPUT, attempt, decode_on_every_path, exact_copy
from fuzz.repair import description, read_varint, sealed, split_description, varint
from hans import HansError, compress, decompress
from hans.codec import FRAME_MAGIC, Frame, FrameSet, checksum
from hans.core.view import view_of
from hans.integrations._raw_frames import decode_raw
from tests.codec.samples import samples
from tests.golden.makers import tiers

STRIDED, TWO_THREADS = 2, 4
HAS_BASE = 2
MAX_SEED = 30_000


def run(data):
    options, (fields, segment_size, pattern, *segments) = parts.split(data, 3)
    segment_size = read_varint(segment_size, 0)[0]
    checks = [[0, 0] for _ in segments]
    blob = data[1:] if options & parts.AS_IT_IS else _assembled(fields, segment_size, segments, checks)
    frame = attempt(Frame, view_of(exact_copy(blob), "blob"), "blob")
    if frame is None or frame.nbytes > MAX_OUTPUT or options & parts.AS_IT_IS:
        attempt(decompress, exact_copy(blob), threads=1, max_output_size=MAX_OUTPUT)
        return
    size = frame.nbytes
    base = exact_copy(((pattern or b"\0") * (size // max(len(pattern), 1) + 1))[:size])
    spans = [slice(i * segment_size, (i + 1) * segment_size) for i in range(len(segments))]
    for check, span in zip(checks, spans, strict=True):
        check[1] = checksum(base[span])

    # Each segment is decoded once to learn its checksum, so that the whole frame then passes.
    blob = exact_copy(_assembled(fields, segment_size, segments, checks))
    frame, content = Frame(view_of(blob, "blob"), "blob"), b""
    if frame.count != len(segments) or frame.start_of(frame.count) != len(blob):
        return
    for number, span in enumerate(spans):

        def decode(out, span=span):
            frames = FrameSet()
            frames.add_part(frame, span.start, min(span.stop, size), lambda offset, _: blob[offset:])
            frames.read_into(span.start, view_of(out, "out"), view_of(base[span], "base"), 1)

        if (piece := decode_on_every_path(decode, len(base[span]))) is None:
            return
        checks[number][0] = checksum(piece)
        content += piece
    blob = exact_copy(_assembled(fields, segment_size, segments, checks))
    with contextlib.suppress(HansError):  # a dtype may be one that no array can have
        result = decompress(blob, base=base, threads=2 if options & TWO_THREADS else 1)
        assert view_of(result, "result").read(0, size) == content
    if options & STRIDED:
        out = exact_copy(bytes(size), strided=True)
        views = [view_of(buffer, "buffer") for buffer in (blob, out, exact_copy(base, strided=True))]
        FrameSet.of(views[0], "blob").read_into(0, *views[1:], 1)
        assert out.tobytes() == content
    assert frame.has_base or decode_raw(blob, None, None).tobytes() == content


def _assembled(fields, segment_size, segments, checks):
    entry_words = 3 if fields[1:2] and fields[1] & HAS_BASE else 2
    entries = [[len(segment), *check][:entry_words] for segment, check in zip(segments, checks, strict=True)]
    header = description(FRAME_MAGIC, fields) + varint(segment_size) + np.array(entries, "<u4").tobytes()
    return sealed(header) + b"".join(segments)


def _disassembled(blob, base):
    frame = Frame(view_of(blob, "blob"), "blob")
    segments = [blob[frame.start_of(i) : frame.start_of(i + 1)] for i in range(frame.count)]
    pattern = b"" if base is None else base.tobytes()[:2048]
    return split_description(blob)[0], varint(frame.segment_size), pattern, *segments


def seeds():
    nested = np.dtype([("a", "i1"), ("b", [("c", ">f2", (2, 3)), ("d", "U2")])], align=True)
    others = [b"", b"odd bytes", np.zeros(3, nested), np.zeros((3, 0)), np.ones(300_000, np.uint8)]
    inputs = [(x, None) for x in others]
    for shape in ((6, 24), (48, 66), (160, 162)):  # the number of lanes goes by the size
        inputs += [(x, base) for _, x, base in samples(*shape)]
    blobs = {compress(x, level=level, base=base): base for x, base in inputs for level in ("fast", "small")}
    blobs |= {compress(x, level="fastest", base=base): base for _, x, base in samples(66, 64)}
    blobs |= {path.read_bytes(): None for path in sorted(tiers.FOLDER.glob("assembled*"))}
    for number, (blob, base) in enumerate(blobs.items()):
        if len(blob) <= MAX_SEED:
            yield parts.join(STRIDED * (number % 5 == 0), *_disassembled(blob, base))
    yield parts.join(parts.AS_IT_IS, compress(others[2]))
