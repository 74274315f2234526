"""An input is a byte of options, then parts between separators.

Targets assemble the parts, and work out lengths and checksums, so that a mutation may resize any part.
"""

SEPARATOR = b"\xfe|part|\xfe"
AS_IT_IS = 1  # the option that every target has: no assembly and no repair


def join(options, *parts):
    return bytes([options]) + SEPARATOR.join(parts)


def split(data, at_least=1):
    parts = data[1:].split(SEPARATOR)
    return data[0] if data else 0, parts + [b""] * (at_least - len(parts))
