"""Fields of fixed widths, whose highest code sends a value on to the next tier."""

from .conventions import ceil_div, require
from .features import meet


def read_tiers(cursor, n, low_bits, count):
    meet("tiers", count)
    meet("low bits", low_bits)
    return bytes(_read_tier(cursor, n, low_bits, count))


def _read_tier(cursor, n, low_bits, tiers_left):
    if not tiers_left:
        meet("tier", "raw bytes", when=n)
        return cursor.take(n)
    bits = cursor.u8()
    require(1 <= bits <= 4, "a tier has 1 to 4 bits")
    meet("tier bits", bits)
    meet("tier", "empty", when=not n)
    named, sent = cursor.take(2**bits - 1), cursor.varint()
    require(sent <= n, "a tier sends on no more values than it has")
    low, fields = _read_groups(cursor, n, low_bits), _read_groups(cursor, n, bits)
    require(fields.count(len(named)) == sent, "a tier sends on as many values as it says")
    later = iter(_read_tier(cursor, sent, 0, tiers_left - 1))
    high = [named[field] if field < len(named) else next(later) for field in fields]
    return [(high[i] << low_bits | low[i]) % 256 for i in range(n)]


def _read_groups(cursor, n, bits):
    fields = []
    for _ in range(ceil_div(n, 256)):
        group = cursor.take(32 * bits)
        columns = [int.from_bytes(group[j::32], "little") for j in range(32)]
        fields += [(column >> row * bits) % 2**bits for row in range(8) for column in columns]
    return fields
