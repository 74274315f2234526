"""Changes one value in a JSON text. Changing bytes seldom leaves JSON, and almost never changes a type."""

import json

from fuzz import parts

ODD_VALUES = [
    *(None, True, False, "", "\ud800", "\0", "../..", [], {}, [[]], [None], {"": 0}),
    *(0, 1, -1, 2, 255, 256, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, 2**63, 2**64, 10**400),
    *(0.5, 1.0, float("inf"), float("nan"), [0], [1] * 64, [1] * 65, [2**62, 0, 2**62], [2**20, 2**20]),
]


def mutate(data, rng):
    """None if no part of the input is JSON."""
    options, pieces = parts.split(data)
    candidates = [number for number, piece in enumerate(pieces) if piece[:1] in (b"{", b"[")]
    if not candidates:
        return None
    number = rng.choice(candidates)
    try:
        root = [json.loads(pieces[number])]
        _change(list(_slots(root)), rng)
        pieces[number] = json.dumps(root[0], separators=(",", ":")).encode()
    except (ValueError, IndexError, RecursionError):
        return None
    return parts.join(options, *pieces)


def _slots(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _slots(value)


def _change(slots, rng):
    (holder, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
    value, way = holder[key], rng.randrange(6)
    if way == 0:
        del holder[key]
    elif way == 1 and isinstance(holder, list):
        holder.insert(key, value)
    elif way == 2:
        holder[key] = json.loads(json.dumps(other[other_key]))
    elif way == 3 and type(value) is int:
        holder[key] = rng.choice((value - 1, value + 1, value * 2, value // 2, -value))
    else:
        holder[key] = rng.choice(ODD_VALUES)
