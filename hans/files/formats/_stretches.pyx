"""Finds stretches of floats in bytes of unknown layout, with their width, phase and type.

Weights span few octaves, so a word's top byte, less its sign, varies little, while the bytes of the mantissa
are noise. A lane is the bytes at one position modulo the width, and a level is a byte less its top bit.
Zeros count for nothing, so that pruned weights look like any others. All arithmetic is in integers.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint16_t
from libc.stdlib cimport abs as magnitude
from libc.string cimport memset

cdef enum:
    PROBE = 256  # bytes that are judged together
    MAX_PROBE = 8 * PROBE
    STRIDE = 1024  # from probe to probe, once nothing has changed for SETTLED bytes
    SETTLED = 4096
    MIN_STRETCH = 768  # bytes; less does not pay for its record
    MAX_BRIDGED = 2 * PROBE  # other bytes between like floats, which cost less than the records to cut them out
    MIN_COUNT = 8  # levels, for a variance to mean something
    # Variances of a lane's levels. That of noise is 1344.
    BROAD = 9  # at least, with five bits of exponent; eight give less
    STEADY = 200  # at most, for top bytes
    NOISY = 600
    LOWEST = 6  # of their mean level; small integers of either sign lie beyond these
    HIGHEST = 80
    MIN_PATIENCE = 512  # with a drift of scale, in a short stretch, which is likely to be one of many
    OCTAVE = 64  # the unit of a scale

cdef struct Lane:
    int count, total, squares

cdef struct Stretch:
    Py_ssize_t start, end
    int width, top  # the top bytes lie at `top`, modulo `width`
    int64_t count, total  # of their levels
    int probes, broad_probes

cdef struct Drift:
    int64_t excess
    Py_ssize_t since
    Stretch before


cdef int add_probe(const uint8_t* probe, Lane* lanes) noexcept nogil:
    """Adds to eight lanes, and returns how many levels that was."""
    cdef uint16_t counts[16]
    cdef uint16_t totals[16]
    cdef uint16_t squares[16]
    cdef uint16_t level
    cdef int row, i, count = 0
    for i in range(16):  # in this shape, compilers make vector code of it
        counts[i] = totals[i] = squares[i] = 0
        for row in range(PROBE // 16):
            level = probe[16 * row + i] & 127
            counts[i] += level != 0
            totals[i] += level
            squares[i] += <uint16_t>(level * level) >> 2
    for i in range(8):
        count += counts[i] + counts[8 + i]
        lanes[i].count += counts[i] + counts[8 + i]
        lanes[i].total += totals[i] + totals[8 + i]
        lanes[i].squares += 4 * (squares[i] + squares[8 + i])
    return count


cdef void measure(const uint8_t* data, Py_ssize_t at, Py_ssize_t size, Lane* lanes) noexcept nogil:
    """Fills the lanes of each width, which for a width of w start at lanes[w]. Among zeros, it reads on."""
    memset(lanes + 8, 0, 8 * sizeof(Lane))
    cdef int i, count = add_probe(data + at, lanes + 8)
    cdef Py_ssize_t end = min(at + MAX_PROBE, size)
    while 0 < count < PROBE // 2 - MIN_COUNT and at + 2 * PROBE <= end:
        at += PROBE
        count += add_probe(data + at, lanes + 8)
    for i in range(4):
        lanes[4 + i] = joined(lanes[8 + i], lanes[12 + i])
    for i in range(2):
        lanes[2 + i] = joined(lanes[4 + i], lanes[6 + i])


cdef inline Lane joined(Lane a, Lane b) noexcept nogil:
    return Lane(a.count + b.count, a.total + b.total, a.squares + b.squares)


cdef inline bint varies_by(Lane lane, int variance) noexcept nogil:
    return lane.count * lane.squares - lane.total * lane.total > variance * lane.count * lane.count


cdef inline bint is_top(Lane lane) noexcept nogil:
    return not varies_by(lane, STEADY) and LOWEST * lane.count <= lane.total <= HIGHEST * lane.count


cdef bint has_form(const Lane* lanes, int width, int top) noexcept nogil:
    """Floats that were widened have lanes of zeros. In float64, the exponent reaches into the next byte."""
    cdef const Lane* own = lanes + width
    cdef int i, noisy = 0, steady = 0
    if own[top].count < MIN_COUNT or not is_top(own[top]) or (width > 2 and varies_by(own[top], 2 * BROAD)):
        return False
    for i in range(width):
        noisy += own[i].count >= MIN_COUNT and varies_by(own[i], NOISY)
        steady += own[i].count >= MIN_COUNT and not varies_by(own[i], STEADY)
    if width == 2 and not (lanes[4 + top].count and lanes[6 + top].count):
        return False
    return noisy > 0 and steady <= 1 + (width == 8)


cdef bint find_form(const Lane* lanes, Stretch* found) noexcept nogil:
    cdef int width = 2, top
    while width <= 8:
        for top in range(width):
            if has_form(lanes, width, top):
                found.width, found.top = width, top
                return True
        width *= 2
    return False


cdef inline bint is_half(const Stretch* stretch) noexcept nogil:
    return stretch.width == 2 and 2 * stretch.broad_probes > stretch.probes


cdef inline int64_t octaves_apart(const Stretch* stretch, int64_t count, int64_t total) noexcept nogil:
    """How far these levels lie above the stretch's. A level is two octaves, or a quarter of one in float16."""
    cdef int64_t unit = OCTAVE // 4 if is_half(stretch) else 2 * OCTAVE
    return unit * (total * stretch.count - stretch.total * count) // (count * stretch.count)


cdef Py_ssize_t edge(
    const uint8_t* data, const Stretch* stretch, Py_ssize_t inside, Py_ssize_t limit, int step
) noexcept nogil:
    """Walks from `inside` toward `limit`, and returns the last top byte before they stop fitting the stretch."""
    cdef int mean = stretch.total // stretch.count, reach = 20 if is_half(stretch) else 4
    cdef int level, score = 0, best = 0
    cdef Py_ssize_t at = inside + ((stretch.top - inside) & (stretch.width - 1)), last = at
    while (at < limit if step > 0 else at >= limit) and score > best - 64:
        level = data[at] & 127
        if level:
            score += 1 if magnitude(level - mean) <= reach else -3
        if score > best:
            best, last = score, at
        at += step * stretch.width
    return last


cdef Py_ssize_t turning_point(
    const uint8_t* data, const Stretch* stretch, Py_ssize_t at, Py_ssize_t end, Lane later
) noexcept nogil:
    """Where levels stop being nearer to the stretch's than to the `later` ones. `at` is a multiple of 8."""
    cdef int old = 16 * stretch.total // stretch.count, new = 16 * later.total // later.count
    cdef int level, score = 0, best = 0
    cdef Py_ssize_t last = at
    at += stretch.top
    while at < end:
        level = 16 * (data[at] & 127)
        if level:
            score += magnitude(level - new) - magnitude(level - old)
        if score > best:
            best, last = score, at + 1
        at += stretch.width
    return last


cdef Py_ssize_t follow(const uint8_t* data, Py_ssize_t size, Stretch* stretch, int64_t patience) noexcept nogil:
    """Takes in probes until the form changes, or the scale drifts. Returns where to look for the next stretch."""
    cdef Lane lanes[16]
    cdef Drift drifts[2]  # up and down
    cdef Stretch other
    cdef Lane lane
    cdef Py_ssize_t at = stretch.start, last = at, step = PROBE
    cdef int64_t apart
    cdef int way
    drifts[0].excess = drifts[1].excess = 0
    while at + PROBE <= size:
        measure(data, at, size, lanes)
        lane = lanes[stretch.width + stretch.top]
        if not has_form(lanes, stretch.width, stretch.top):
            if not lane.count or not is_top(lane) or find_form(lanes, &other):
                break
            if not varies_by(lanes[2 + (stretch.top + 1) % 2], STEADY):
                break
        apart = octaves_apart(stretch, lane.count, lane.total) if stretch.count else 0
        if not is_half(stretch) and varies_by(lane, 2):  # where values span many octaves, one matters less
            apart //= 2
        for way in range(2):
            if not drifts[way].excess:
                drifts[way].since, drifts[way].before = last, stretch[0]
            drifts[way].excess += (min(-apart if way else apart, 4 * OCTAVE) - OCTAVE // 2) * (step // stretch.width)
            drifts[way].excess = max(drifts[way].excess, 0)
            if drifts[way].excess > OCTAVE * min(MIN_PATIENCE + (drifts[way].since - stretch.start) // 32, patience):
                stretch[0] = drifts[way].before
                stretch.end = turning_point(data, stretch, drifts[way].since, at + PROBE, lane)
                stretch.end = max(stretch.end, stretch.start + PROBE)
                return (stretch.end + 7) & ~7
        stretch.count += lane.count
        stretch.total += lane.total
        stretch.probes += 1
        stretch.broad_probes += varies_by(lane, BROAD)
        step = PROBE if at - stretch.start < SETTLED else STRIDE
        last, at = at, at + step
    stretch.end = edge(data, stretch, last, min(at + PROBE, size), 1) + 1
    return max(last + PROBE, (stretch.end + 7) & ~7)


cdef bint is_big_endian(const uint8_t* data, const Stretch* stretch) noexcept nogil:
    """The byte that continues the top one is the neighbour whose first bit tells more about it."""
    cdef int counts[2][128][2]
    cdef int64_t leans[2]
    cdef Py_ssize_t at, first = stretch.start + 1 + ((stretch.top - stretch.start - 1) & (stretch.width - 1))
    cdef int side, level, lead
    if is_half(stretch):  # its second byte is noise throughout
        return False
    memset(counts, 0, sizeof(counts))
    at = first
    while at < min(stretch.end - 1, first + 1024 * stretch.width):
        counts[0][data[at] & 127][data[at - 1] >> 7] += 1
        counts[1][data[at] & 127][data[at + 1] >> 7] += 1
        at += stretch.width
    for side in range(2):
        leans[side] = 0
        for level in range(1, 128):
            lead = counts[side][level][1] - counts[side][level][0]
            if lead and counts[side][level][0] and counts[side][level][1]:  # or it may be a lane of zeros
                leans[side] += lead * lead // (counts[side][level][1] + counts[side][level][0])
    return leans[1] > 3 * leans[0] + 24


cdef bint has_both_signs(const uint8_t* data, const Stretch* stretch) noexcept nogil:
    cdef Py_ssize_t at = stretch.start, step = stretch.width * ((stretch.end - at) // (256 * stretch.width) | 1)
    cdef int values = 0, negatives = 0
    while at < stretch.end:
        values += data[at] & 127 != 0
        negatives += data[at] > 128
        at += step
    return values < 8 * negatives < 7 * values


cdef bint next_stretch(
    const uint8_t* data, Py_ssize_t size, Py_ssize_t floor, Py_ssize_t* at, int64_t patience, Stretch* stretch
) noexcept nogil:
    """Probes from `at` on, which stays a multiple of 8. The stretch starts at `floor` or later."""
    cdef Lane lanes[16]
    while at[0] + PROBE <= size:
        measure(data, at[0], size, lanes)
        if find_form(lanes, stretch):
            stretch.start, stretch.count, stretch.total, stretch.probes, stretch.broad_probes = at[0], 0, 0, 0, 0
            at[0] = follow(data, size, stretch, patience)
            stretch.start = edge(data, stretch, stretch.start + PROBE // 2, floor, -1)
            return True
        at[0] += PROBE if at[0] - floor < SETTLED else STRIDE
    return False


cdef bint continues(const Stretch* earlier, const Stretch* later) noexcept nogil:
    return (
        earlier.width == later.width
        and earlier.top == later.top
        and is_half(earlier) == is_half(later)
        and later.start - earlier.end <= MAX_BRIDGED
        and magnitude(<int>octaves_apart(earlier, later.count, later.total)) < OCTAVE // 4
    )


@cython.boundscheck(False)
def find_stretches(const uint8_t[::1] data not None, int64_t patience):
    """A list of (start, end, width, is float16, is big-endian, has both signs), in order, each of whole words.

    A stretch also ends where its scale has drifted: at the latest by `patience`, in octaves times words.
    """
    cdef Py_ssize_t size = data.shape[0], at = 0, floor = 0, start, end
    cdef Stretch current, following
    cdef bint has_more, is_swapped, is_signed
    cdef list found = []
    if size < MIN_STRETCH:
        return found
    with nogil:
        has_more = next_stretch(&data[0], size, 0, &at, patience, &following)
    while has_more:
        with nogil:
            current = following
            while True:
                has_more = next_stretch(&data[0], size, current.end, &at, patience, &following)
                if not has_more or not continues(&current, &following):
                    break
                current.end = following.end
                current.count += following.count
                current.total += following.total
            if current.end - current.start < MIN_STRETCH:
                continue
            is_swapped, is_signed = is_big_endian(&data[0], &current), has_both_signs(&data[0], &current)
        start = current.start - (0 if is_swapped else current.width - 1)
        start += current.width * (start < floor)
        end = min(current.end + (current.width - 1 if is_swapped else 0), size)
        floor = end - (end - start) % current.width
        found.append((start, floor, current.width, is_half(&current), is_swapped, is_signed))
    return found
