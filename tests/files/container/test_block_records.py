"""Records of quantised blocks: they mean what the format says, on any machine, and damage is refused."""

import ctypes
import functools
import io
import platform

import gguf
import numpy as np
import pytest
import torch

import hans
from hans.codec import checksum
from hans.core.view import view_of
from hans.files.container import records
from hans.files.container._runs import read_record
from hans.files.container.quantised._fields import TYPES, join
from hans.files.io.sources import open_source
from tests import reference
from tests.damage import flipped
from tests.files import forged
from tests.files.quantised_samples import (
    KINDS,
    awkward_weights,
    blocks_entry,
    pairings,
    random_blocks,
    with_ideal_steps,
)
from tests.golden.catalog import sha256
from tests.golden.makers.quantised import BASES, FOLDER, SHA256
from tests.helpers import LEVELS, instruction_set
from tests.reference import block_prediction, blocks
from tests.reference.container import Record
from tests.reference.container_index import Tensor
from tests.reference.features import BLOCK_FEATURES

FLAGS = records.HAS_BASE | records.HAS_BLOCKS
WEIGHTS = awkward_weights("BF16", 2)
BLOCKS = with_ideal_steps("Q4_K", WEIGHTS)
ENTRY = blocks_entry("Q4_K", BLOCKS, "BF16", WEIGHTS)


def joined(entry, weights):
    def read(buffer):
        buffer[:] = weights.tobytes()

    data = forged.container([entry], FLAGS)
    record = read_record(open_source(io.BytesIO(data)), records.PREAMBLE.size, 0, FLAGS)
    join(record, view_of(entry[4], "payload"), read, view_of(out := bytearray(entry[2]), "out"))
    return out


def by_the_reference(entry, weights):
    kind, note, size, content, payload = entry
    base = note and {"": {(weights.dtype.name, "w"): Tensor("uint8", [1], weights.tobytes(), None, None)}}
    return blocks.read_blocks(Record(kind, size, content, note, payload, 0, 0), base)


@pytest.mark.parametrize("name", BASES)
def test_golden_files_are_restored(name, simd):
    base = BASES[name] and FOLDER / BASES[name]
    assert sha256(forged.restore((FOLDER / name).read_bytes(), base=base)) == SHA256


def test_golden_files_have_every_feature():
    with reference.features_met() as met:
        for name, base in BASES.items():
            model = base and reference.read_base_model(FOLDER / base)
            assert sha256(reference.read_container((FOLDER / name).read_bytes(), model).original) == SHA256
    assert met >= BLOCK_FEATURES


@functools.cache
def from_llama_cpp():
    return hans.load_file(FOLDER / "alone.hans"), hans.load_file(FOLDER / "floats.hans")


@pytest.mark.parametrize("label", KINDS)
def test_blocks_stand_for_what_the_gguf_package_says(label):
    data, kind = from_llama_cpp()[0][label][:-1], gguf.GGMLQuantizationType[label]
    assert TYPES[label] == (kind.value, *gguf.GGML_QUANT_SIZES[kind])
    assert block_prediction.read_weights(kind.value, data.tobytes()) == list(gguf.dequantize(data, kind).flat)


@pytest.mark.parametrize("label", KINDS)
def test_llama_cpps_quants_are_predicted(label):
    data, weights = (tensors[label][:-1] for tensors in from_llama_cpp())
    payload = blocks_entry(label, data, "F32", weights.astype(np.float32))[4]
    kind = blocks.TYPES[TYPES[label][0]]
    misses = blocks.read_fields(blocks.Cursor(payload[10:]), kind, data.nbytes // kind.size)
    # The IQ4 types choose their quants before they round their step.
    assert np.mean([block.quants for block in misses] != np.uint8(0)) <= 0.02 * label.startswith("IQ4")


def test_awkward_numbers_are_predicted_as_the_format_says():
    for label, data, weights_label, weights in pairings(8):
        data, weights = data[1::2], weights[1::2] if weights_label else None
        entry = blocks_entry(label, data, weights_label, weights)
        assert by_the_reference(entry, weights) == data.tobytes(), (label, weights_label)


@pytest.mark.parametrize("level", LEVELS)
def test_every_instruction_set_splits_and_joins_alike(level):
    for label, data, weights_label, weights in pairings(27):  # several tiles, and a ragged one
        entry = blocks_entry(label, data, weights_label, weights, level=level)
        assert joined(entry, weights) == data.tobytes(), (label, weights_label)
        with instruction_set("portable"):
            assert blocks_entry(label, data, weights_label, weights, level=level) == entry
            assert joined(entry, weights) == data.tobytes(), (label, weights_label)


def test_the_callers_rounding_and_flushing_neither_matter_nor_change():
    libc, cases = ctypes.CDLL(None), list(pairings(16))
    upward = 0x800 if platform.machine() == "x86_64" else 0x400000
    expected = [blocks_entry(*case) for case in cases]
    assert (libc.fesetround(upward), torch.set_flush_denormal(True)) == (0, True)
    try:
        entries, rounding = [blocks_entry(*case) for case in cases], libc.fegetround()
    finally:
        libc.fesetround(0)
        torch.set_flush_denormal(False)
    assert (entries, rounding) == (expected, upward)


@pytest.mark.parametrize(("label", "weights_label"), [("Q4_K", "BF16"), ("Q5_1", None)])
def test_every_bit_flip_and_truncation(label, weights_label):
    data = random_blocks(label, 2)
    *header, payload = blocks_entry(label, data, weights_label, WEIGHTS)
    harmless = 0
    for bit in range(0, 8 * len(payload), 3):
        try:
            assert joined((*header, flipped(payload, bit)), WEIGHTS) == data.tobytes()
            harmless += 1
        except (hans.CorruptDataError, hans.UnsupportedFormatError):
            pass
    assert harmless < len(payload) // 20
    for damaged in (*(payload[:length] for length in range(len(payload))), payload + b"\0"):
        with pytest.raises(hans.CorruptDataError):
            joined((*header, damaged), WEIGHTS)


def with_head(at, *values, size=BLOCKS.nbytes):
    payload = ENTRY[4][:at] + bytes(values) + ENTRY[4][at + len(values) :]
    return *ENTRY[:2], size, checksum(payload[:10]), payload


def with_field(frame):
    first = reference.frame.frame_length(ENTRY[4][10:])
    return *ENTRY[:4], ENTRY[4][:10] + frame + ENTRY[4][10 + first :]


CORRUPT, UNKNOWN = (
    (hans.CorruptDataError, reference.Invalid),
    (hans.UnsupportedFormatError, reference.Unknown),
)
FORGED = {
    "an unknown type": (with_head(0, 99), "blocks of the unknown type 99; upgrade", *UNKNOWN),
    "floats as blocks": (with_head(0, 0), "blocks of the unknown type 0", *UNKNOWN),
    "unknown weights": (with_head(1, 99), "weights of the unknown type 99; upgrade", *UNKNOWN),
    "another type of the same size": (with_head(0, 2), "does not fit", *CORRUPT),
    "part of a block": (with_head(0, 8), "do not fit", *CORRUPT),
    "a note without weights": (with_head(1, 255), "do not fit", *CORRUPT),
    "weights without a note": ((ENTRY[0], b"", *ENTRY[2:]), "do not fit", *CORRUPT),
    "part of a block of weights": (with_head(0, 2, 12, size=18), "do not fit", *CORRUPT),
    "other blocks' checksum": (with_head(2, ENTRY[4][2] ^ 1), "fail their checksum", *CORRUPT),
    "a long payload": ((*ENTRY[:4], ENTRY[4].ljust(2**21 + 1)), "impossible record", *CORRUPT),
    "a long field": (with_field(hans.compress(bytes(6))), "does not fit", *CORRUPT),
    "a field with a base": (with_field(hans.compress(bytes(4), base=bytes(4))), "does not fit", *CORRUPT),
    "another field": (with_field(hans.compress(bytes(4))), "fail their checksum", *CORRUPT),
}


@pytest.mark.parametrize(("entry", "message", "error", "its_error"), FORGED.values(), ids=FORGED)
def test_forged_records_are_refused(entry, message, error, its_error):
    with pytest.raises(error, match=message):
        forged.restore(forged.container([entry], FLAGS), base={"w": WEIGHTS})
    with pytest.raises(its_error):
        by_the_reference(entry, WEIGHTS)


@pytest.mark.parametrize("flags", [records.HAS_BASE, records.HAS_BLOCKS])
def test_the_preamble_must_announce_blocks_and_their_base(flags):
    assert forged.restore(forged.container([ENTRY], FLAGS), base={"w": WEIGHTS}) == BLOCKS.tobytes()
    with pytest.raises(hans.CorruptDataError, match="impossible record"):
        forged.restore(forged.container([ENTRY], flags), base={"w": WEIGHTS})
