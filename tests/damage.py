"""Ways to damage bytes."""


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


def bit_flips(data):
    return (flipped(data, bit) for bit in range(8 * len(data)))


def truncations(data):
    return (data[:length] for length in range(len(data)))
