"""One piece of a frame's content: the model byte, fills and filters."""

from .changes import read_changes
from .conventions import Cursor, ceil_div, require, require_known
from .delta import read_delta
from .features import meet
from .planes import read_planes
from .scaled import read_scaled
from .stream import read_stream
from .zstd_block import read_zstd_block

WORD_MODELS = {2: "planes", 3: "scaled", 4: "delta"}


def read_segment(data, size, base, may_use_tiers, may_use_changes):
    cursor = Cursor(data, may_use_tiers)
    model_byte = cursor.u8()
    if model_byte == 0:
        meet("model", "stored")
        piece = cursor.take(size)
    elif model_byte == 1:
        meet("model", "zstd")
        piece = read_zstd_block(cursor, size)
    elif model_byte in (5, 13, 21) and may_use_changes:
        meet("model", "changes")
        require(base is not None, "changes need a base")
        piece = read_changes(cursor, base, 1 << (model_byte >> 3))
    else:
        piece = _read_piece_of_words(cursor, model_byte, size, base)
    cursor.finish()
    return piece


def _read_piece_of_words(cursor, model_byte, size, base):
    model, width, fills = WORD_MODELS.get(model_byte & 7), 1 << (model_byte >> 3 & 3), model_byte >> 6
    order = "big" if model_byte & 32 else "little"
    require_known(model and fills <= (0 if model == "delta" else 2), "model byte", model_byte)
    options = cursor.u8()
    word_filter, rotation = options & 3, options >> 2
    require_known(rotation <= (7 if model == "planes" else 0), "options byte", options)
    drop = cursor.u8() if word_filter == 3 else 0
    require(drop < 8 * width, "drop is less than a word's bits")
    require(base is not None or (word_filter != 3 and model != "delta"), "a delta needs a base")
    tail = cursor.take(size % width)

    meet("model", model)
    meet(f"{model} width", width)
    meet(f"{model} byte order", order)
    meet(f"filter {word_filter} width", width)
    meet("fills", fills)
    meet("fills under", model, when=fills)
    meet("filter under", model, when=word_filter)
    meet("words", "tail", when=tail)
    meet("words", "filter with drop", when=drop)
    meet("words", "filter with fills", when=word_filter and fills)
    meet("words", "filter with a big-endian base", when=word_filter == 3 and order == "big")

    n = size // width
    base_words = base and [int.from_bytes(base[i * width : (i + 1) * width], order) for i in range(n)]

    def read_under_model(count):
        if model == "planes":
            return read_planes(cursor, count, width, rotation)
        if model == "scaled":
            return read_scaled(cursor, count, width)
        return read_delta(cursor, base_words, width)

    def read_words(count, fills):
        if count == 0:
            meet("words", "none left for the model")
            return []
        if fills == 0:
            return read_under_model(count)
        meet("fill width", width)
        fill = cursor.unsigned(width)
        bitmap = read_stream(cursor, ceil_div(count, 8))
        is_coded = [bitmap[i // 8] >> i % 8 & 1 for i in range(count)]
        coded = iter(read_words(sum(is_coded), fills - 1))
        return [next(coded) if bit else fill for bit in is_coded]

    words = _undo_filter(read_words(n, fills), word_filter, width, drop, base_words)
    return b"".join(word.to_bytes(width, order) for word in words) + tail


def _undo_filter(words, word_filter, width, drop, base_words):
    if word_filter == 0:
        return words
    restored, word = [], 0
    for i, w in enumerate(words):
        d = w >> 1 if w % 2 == 0 else -(w >> 1) - 1
        if word_filter == 1:
            word = d
        elif word_filter == 2:
            word += d
        else:
            word = (d << drop) + base_words[i]
        word %= 1 << 8 * width
        restored.append(word)
    return restored
