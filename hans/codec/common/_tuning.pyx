"""The levels. No threshold is part of the format; tests/codec/pinned_sizes.json shows what changing one does.

A share, saving, loss, rarity or flatness of k means one part in k.
"""

from hans.core.errors import ParameterError

LEVELS = ("fastest", "fast", "small")

cdef Tuning tunings[3]


cdef Tuning make_tuning(str level):
    cdef Tuning t
    cdef bint small = level == "small", fastest = level == "fastest"
    t.tries_all = small  # comparing recipes takes three times as long as trusting the likeliest one
    t.zstd_level = 3 if small else 1  # zstd's default, which `small` should never lose to; and its quickest
    t.min_columns = 16  # shorter rows are joined, as a scale for so few values costs more than it saves
    t.min_matrix = 48 << 10  # bytes; from here on, a matrix in a stack pays for a table and scales of its own
    t.min_shared = 128 << 10  # bytes; coding these takes about as long as waking a second thread
    t.settled_share = 1024  # a delta this small leaves other recipes nothing to gain
    t.rarely_changed = 8  # below this share of changed floats, a bitmap beats a symbol for each
    t.often_changed_quarters = 3  # above this, a bitmap is nearly all ones, and bins always win
    t.nearly_settled_share = 32 if small else 8  # the same for floats, unless many are zero
    t.tried_changed = 2 if small else 1  # quarters of the words; up to here a list of changes is worth its time
    t.few_changed = 8 if small else 4  # below this share of scattered changes, their list beats the other deltas
    t.small_share = 12  # of the words, for the second class; each costs time to list, and more gain little
    t.min_class = 12  # changes; a class costs three bytes, and saves each of them a bit or two
    t.class_octaves = 2  # a class wastes a third of a bit for each change, on the smaller words among its ranks
    t.delta_sample = 2048 if small else 1024  # values; neighbouring floors differ by a percent, which these show
    t.delta_floors = 5 if small else 4  # tried below the median change; the best is seldom the lowest
    t.delta_loss = 0 if small else 12 if fastest else 29  # of a delta, for tiers, which make it twice as fast
    t.min_scaled = 2048  # words; fewer cannot pay for the scaled model's larger table
    t.min_scaled_side = 8  # rows or columns; a scale costs about a byte, so it needs this many values
    t.fill_sample = 512 if small else 128 if fastest else 256  # words; enough for two hits at the share below
    t.float_fill_share = 256 if small else 25 if fastest else 50  # zeros save raw bits too, but take a pass
    t.integer_fill_share = 4  # planes code a rarer word nearly as well by themselves
    t.stream_cost = 64  # bytes; a stream of scales has a header, and takes time
    t.context_cost = 110  # bytes; one more table of frequencies
    t.context_saving = 20  # of a bit for each value, because contexts slow both directions
    t.glance = 1024 if small else 256 if fastest else 512  # values; enough pairs to see that a mantissa's plane is flat
    t.glance_bits = 6 if small else 8  # `small` looks closer at wider planes, where a slight skew is worth more
    t.glance_flatness = 50 if small else 4  # excess of equal pairs over chance; a quarter is 0.3 bit at most
    t.plane_flatness = 100 if small else 6  # the same for the larger sample, whose noise is lower
    t.flatness = 100  # the same for a word's only plane, where a hundredth of a bit still shows in the size
    t.narrow_sample = 4096  # values; 16 for each of the narrow coder's slots
    t.wide_sample = 16384  # values; 4 for each of the wide coder's slots
    t.first_sample = t.wide_sample if small else t.narrow_sample  # for the coder that the level mostly takes
    t.max_unseen = 32  # symbols that a sample lacks; their slots cost 0.01 bit a value, so all are then counted
    t.narrow_rarity = 1400  # a rarer symbol costs more as one slot in 256 than as an escape
    t.wide_rarity = 20000  # the same for one slot in 4096
    t.tier_loss = 12 if fastest else 0  # of the result; floats lose a fiftieth, and what loses more goes to rANS
    t.tier_sample = 1024 if fastest else 4096  # values; enough to rank the six commonest, which decide the size
    t.tier_toll = 1 if fastest else 0  # eighths of a bit for each value that a tier handles, which stands for its time
    t.min_tiered = 4096  # values; below that, padding to whole groups costs a tenth
    t.repeat_window = 16 << 10 if fastest else 256 << 10  # bytes of a plane; searching all takes a tenth of the time
    t.narrow_loss = 0 if small else 128  # of the result; the narrow coder is about twice as fast
    t.min_saving = 400 if small else 160  # of a stream; less is not worth decoding
    t.min_plane_saving = 400 if small else 25  # more where other planes remain: two coded planes halve the speed
    t.min_narrow_64, t.min_narrow_128 = 8192, 24576  # values; a lane wastes 1.5 bytes, so about 1% of them
    t.min_wide_32, t.min_wide_64 = 8193 if small else 1025, 32768  # 3 bytes a lane; one lane is scalar
    t.min_coded = 16  # bytes; a table and a state take about that
    t.min_zstd = 32  # bytes; zstd's own headers take nearly half of that
    t.min_searched = 128  # bytes; fewer give no chunk of fingerprints
    t.plane_repeats = 16  # share of a plane that must repeat: about what zstd's Huffman code loses on the rest
    t.long_repeats = 24  # the same for whole segments, where a wrong guess only costs time
    t.short_repeats = 7  # short matches save little each, so they must be this common
    return t


for number, name in enumerate(LEVELS):
    tunings[number] = make_tuning(name)


def check_level(level):
    if not isinstance(level, str) or level not in LEVELS:
        *others, last = [f'"{name}"' for name in LEVELS]
        raise ParameterError(f"level must be {', '.join(others)} or {last}, not {level!r}")
    return level


cdef const Tuning* tuning_for(object level) except NULL:
    return &tunings[<int>LEVELS.index(check_level(level))]
