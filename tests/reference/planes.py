"""The model that codes each byte of a word in its own stream."""

from .features import meet
from .stream import read_stream


def read_byte_planes(cursor, n, count):
    """Joins `count` streams, the most significant first, into `n` numbers."""
    numbers = [0] * n
    for _ in range(count):
        numbers = [high << 8 | low for high, low in zip(numbers, read_stream(cursor, n), strict=True)]
    return numbers


def read_planes(cursor, n, width, rotation):
    meet("rotation", rotation)
    top_bits = min(8 * width, 16)
    low_bits = 8 * width - top_bits
    words = []
    for word in read_byte_planes(cursor, n, width):
        top, low = divmod(word, 1 << low_bits)
        top = (top >> rotation | top << top_bits - rotation) % (1 << top_bits)
        words.append(top << low_bits | low)
    return words
