"""Measures JSON, pickles and GGUF's strings, building nothing, so that refusing a huge one is cheap."""

from functools import cache

from libc.stdint cimport uint8_t, uint64_t

cdef enum:
    DEPTHS = 8  # lists deeper than this are not measured


cdef class JsonMeter:
    """Takes a text in pieces. The outermost list or object is at depth 1. Faults are left to the parser."""

    cdef readonly Py_ssize_t deepest
    cdef Py_ssize_t depth
    cdef Py_ssize_t lists[DEPTHS]
    cdef Py_ssize_t longest[DEPTHS]
    cdef Py_ssize_t length[DEPTHS]  # of the open list; 0 for an object
    cdef bint in_string, is_escaped

    def feed(self, bytes text not None):
        cdef const uint8_t* data = text
        cdef uint8_t byte
        for byte in data[:len(text)]:
            if self.in_string:
                self.in_string = self.is_escaped or byte != c'"'
                self.is_escaped = not self.is_escaped and byte == c'\\'
            elif byte == c'"':
                self.in_string = True
            elif byte == c'[' or byte == c'{':
                self.depth += 1
                self.deepest = max(self.deepest, self.depth)
                if self.depth < DEPTHS:
                    self.length[self.depth] = byte == c'['
                    self.lists[self.depth] += byte == c'['
            elif byte == c']' or byte == c'}':
                self.depth = max(self.depth - 1, 0)
            elif byte == c',' and self.depth < DEPTHS and self.length[self.depth]:
                self.length[self.depth] += 1
                self.longest[self.depth] = max(self.longest[self.depth], self.length[self.depth])

    def lists_at(self, size_t depth):
        assert depth < DEPTHS
        return self.lists[depth]

    def longest_list_from(self, size_t depth):
        """Among those at this depth or deeper, and of at least two items."""
        return max([self.longest[level] for level in range(depth, DEPTHS)])


cdef struct Argument:
    bint continues  # the opcode is known, and is not STOP
    int size, length_size, lines

cdef Argument arguments[256]


@cache
def _learn_opcodes():
    import pickletools  # slow to load, and most files hold no pickle

    for opcode in pickletools.opcodes:
        form = opcode.arg.n if opcode.arg else 0
        arguments[ord(opcode.code)] = Argument(
            opcode.name != "STOP",
            max(form, 0),
            {
                pickletools.TAKEN_FROM_ARGUMENT1: 1,
                pickletools.TAKEN_FROM_ARGUMENT4: 4,
                pickletools.TAKEN_FROM_ARGUMENT4U: 4,
                pickletools.TAKEN_FROM_ARGUMENT8U: 8,
            }.get(form, 0),
            2 if opcode.name in ("GLOBAL", "INST") else form == pickletools.UP_TO_NEWLINE,
        )


cdef class PickleMeter:
    """Takes a pickle in pieces, until it `has_ended`: at STOP, or at a byte that is no opcode."""

    cdef readonly Py_ssize_t opcodes
    cdef readonly bint has_ended
    cdef Argument pending
    cdef uint64_t to_skip
    cdef int length_read

    def __cinit__(self):
        _learn_opcodes()

    def feed(self, bytes piece not None):
        cdef const uint8_t* data = piece
        cdef size_t i = 0, size = len(piece), step
        while i < size and not self.has_ended:
            step = 1
            if self.length_read < self.pending.length_size:
                self.to_skip |= <uint64_t>data[i] << 8 * self.length_read
                self.length_read += 1
            elif self.to_skip:
                step = min(self.to_skip, size - i)
                self.to_skip -= step
            elif self.pending.lines:
                self.pending.lines -= data[i] == c'\n'
            else:
                self.pending = arguments[data[i]]
                self.to_skip, self.length_read = self.pending.size, 0
                self.has_ended = not self.pending.continues
                self.opcodes += 1
            i += step


def measure_strings(bytes piece not None, uint64_t most, size_t length_size, bint is_big_endian):
    """The number of whole strings, each behind its length, that `piece` starts with; and their bytes."""
    cdef const uint8_t* data = piece
    cdef size_t i, position = 0, size = len(piece)
    cdef uint64_t length, count = 0
    while count < most and length_size <= size - position:
        length = 0
        for i in range(length_size):
            length = length << 8 | data[position + (i if is_big_endian else length_size - 1 - i)]
        if length > size - position - length_size:
            break
        position += length_size + length
        count += 1
    return count, position
