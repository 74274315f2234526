/* The loops of float_kernels.h, for vectors of LANES floats. */
#include "float_vector.h"

/* Runs the body on whole vectors from `start`, then on the remainder. It sees `i` and `count`. */
#define EACH_FROM(start, n, ...)                                  \
    do {                                                          \
        ptrdiff_t i = (start);                                    \
        for (; i + LANES <= (n); i += LANES) {                    \
            const ptrdiff_t count = LANES;                        \
            __VA_ARGS__;                                          \
        }                                                         \
        if (i < (n)) {                                            \
            const ptrdiff_t count = ((n) - i) & (LANES - 1);      \
            __VA_ARGS__;                                          \
        }                                                         \
    } while (0)
#define EACH(n, ...) EACH_FROM(0, n, __VA_ARGS__)
#define AT(from) load_as(FLOAT32, from, i, count)
#define PUT(to, value) store_as(FLOAT32, to, i, count, value)

/* Compiles the body once for each float type, which it sees as the constant `element`. */
#define FOR_FLOAT(given, ...)                                                        \
    if ((given) == FLOAT32) { const Element element = FLOAT32; __VA_ARGS__; }        \
    else if ((given) == FLOAT16) { const Element element = FLOAT16; __VA_ARGS__; }   \
    else { const Element element = BFLOAT16; __VA_ARGS__; }

INLINE Floats padded(Floats x, ptrdiff_t count, float padding) {
    for (ptrdiff_t lane = count; lane < LANES; lane++) x[lane] = padding;
    return x;
}

INLINE void convert(Element given, const void *from, Element wanted, void *to, ptrdiff_t n) {
    ptrdiff_t done = 0;
    for (; done + 2 * LANES <= n; done += 2 * LANES)
        store_pair(wanted, to, done, load_pair_like(wanted, given, from, done));
    EACH_FROM(done, n, store_as(wanted, to, i, count, load_as(given, from, i, count)));
}

INLINE void convert_from(Element given, const void *from, Element wanted, void *to, ptrdiff_t n) {
    FOR_FLOAT(wanted, convert(given, from, element, to, n))
}

static void to_floats(Element given, const void *from, Element wanted, void *to, ptrdiff_t n) {
    if (given == INT8) convert_from(INT8, from, wanted, to, n);
    else if (given == INT32) convert_from(INT32, from, wanted, to, n);
    else if (given == INT64) convert_from(INT64, from, wanted, to, n);
    else FOR_FLOAT(given, convert_from(element, from, wanted, to, n))
}

static void narrow(Element wanted, const float *from, void *to, ptrdiff_t n) {
    if (wanted == INT8) convert(FLOAT32, from, INT8, to, n);
    else to_floats(FLOAT32, from, wanted, to, n);
}

INLINE Floats smooth_l1(Floats distance, float beta) {
    float curvature = 0.5f / (beta + 0x1p-126f); /* finite even for the smallest beta */
    Floats curved = smaller(distance, all(beta));
    return curved * curvature * curved + (distance - curved);
}

INLINE Floats swish_slope(Floats x) {
    Floats sigmoid = times_sigmoid(all(1), x);
    return sigmoid * (1 + x * (1 - sigmoid));
}

static void apply(Formula formula, const float *x, const float *y, const float *z, float a, float b, float *to,
                  ptrdiff_t n) {
#define X AT(x)
#define Y AT(y)
#define Z AT(z)
#define CASE(name, value) case name: EACH(n, PUT(to, value)); break
    switch (formula) {
        CASE(SCALE, X * a);
        CASE(TANH, hyperbolic_tangent(X));
        CASE(SIGMOID, times_sigmoid(all(1), X));
        CASE(SWISH, times_sigmoid(X, a * X));
        CASE(GELU_TANH, times_sigmoid(X, 1.59576912f * X * (1 + 0.044715f * X * X)));
        CASE(GELU_ERF, X * normal_cdf(X));
        CASE(QUANTIZE, nearest(larger(X * a, all(-0x1p22f))) + b);
        CASE(SINE, sinusoid(X, 0));
        CASE(COSINE, sinusoid(X, 1));
        CASE(LOGARITHM, logarithm(X));
        CASE(ADD, X + Y);
        CASE(SUBTRACT, X - Y);
        CASE(MULTIPLY, X * Y);
        CASE(DIVIDE, X / Y);
        CASE(ADD_SCALED, X + a * Y);
        CASE(LESS, one_if(X < Y));
        CASE(GREATER, one_if(X > Y));
        CASE(EQUAL, one_if(X == Y));
        CASE(SMOOTH_L1, smooth_l1(magnitude(X - Y), a));
        CASE(SWIGLU, times_sigmoid(X, X) * Y);
        CASE(SWIGLU_GATE_GRAD, swish_slope(X) * Y * Z);
        CASE(QUANTIZE_ROW, nearest(X / a) + b);
        CASE(QUANTIZE_CHANNELS, nearest(X / Y) + Z);
        CASE(DEQUANTIZE_CHANNELS, (X - Z) * Y);
        default: break;
    }
}

#define PACKED(from) load_as(element, from, i, count)

INLINE Floats cheap_formula(Formula formula, Floats x, Floats y, float a) {
    switch (formula) {
        case SCALE: return x * a;
        case RELU: return larger(x, all(0));
        case ADD: return x + y;
        case SUBTRACT: return x - y;
        case MULTIPLY: return x * y;
        case DIVIDE: return x / y;
        default: return smooth_l1(magnitude(x - y), a);
    }
}

INLINE void apply_cheap(Formula formula, Element element, Run x, Run y, float a, void *to, ptrdiff_t n) {
    const ptrdiff_t x_mask = x.is_constant ? 0 : -1, y_mask = y.is_constant ? 0 : -1;
    ptrdiff_t done = 0;
    for (; done + 2 * LANES <= n; done += 2 * LANES) {
        Pair p = load_pair(element, x.data, done & x_mask), q = load_pair(element, y.data, done & y_mask);
        store_pair(element, to, done,
                   (Pair){cheap_formula(formula, p.first, q.first, a), cheap_formula(formula, p.second, q.second, a)});
    }
    EACH_FROM(done, n, Floats p = load_as(element, x.data, i & x_mask, count);
              Floats q = load_as(element, y.data, i & y_mask, count);
              store_as(element, to, i, count, cheap_formula(formula, p, q, a)));
}

static void flip_signs(Element given, const char *x, char *to, ptrdiff_t n) {
    const uint32_t signs = given == FLOAT32 ? 0x80000000 : 0x80008000;
    const ptrdiff_t size = n * size_of(given), whole = size / sizeof(Words) * sizeof(Words);
    Words words = {0};
    for (ptrdiff_t i = 0; i < whole; i += sizeof words) {
        Words flipped = (Words)load_as(FLOAT32, x + i, 0, LANES) ^ signs;
        memcpy(to + i, &flipped, sizeof flipped);
    }
    memcpy(&words, x + whole, size - whole);
    words ^= signs;
    memcpy(to + whole, &words, size - whole);
}

/* These formulas are so cheap that separate passes to widen and narrow would dominate. */
static void apply_packed(Formula formula, Element given, Run x, Run y, float a, void *to, ptrdiff_t n) {
#define PACKED_CASE(name, y) case name: FOR_FLOAT(given, apply_cheap(name, element, x, y, a, to, n)) break
    switch (formula) {
        PACKED_CASE(SCALE, x);
        PACKED_CASE(RELU, x);
        PACKED_CASE(ADD, y);
        PACKED_CASE(SUBTRACT, y);
        PACKED_CASE(MULTIPLY, y);
        PACKED_CASE(DIVIDE, y);
        PACKED_CASE(SMOOTH_L1, y);
        default: flip_signs(given, x.data, to, n);
    }
}

/* Four accumulators hide the latency of `combine`. */
#define REDUCE(result, initial, combine, term)                                        \
    Floats parts[4] = {all(initial), all(initial), all(initial), all(initial)};       \
    ptrdiff_t done = 0;                                                               \
    for (; done + 4 * LANES <= n; done += 4 * LANES)                                  \
        for (int part = 0; part < 4; part++) {                                        \
            const ptrdiff_t i = done + part * LANES, count = LANES;                   \
            parts[part] = combine(parts[part], term);                                 \
        }                                                                             \
    Floats result = combine(combine(parts[0], parts[1]), combine(parts[2], parts[3])); \
    EACH_FROM(done, n, result = combine(result, padded(term, count, initial)))

INLINE Floats plus(Floats x, Floats y) { return x + y; }

static float sum(const float *x, ptrdiff_t n) {
    REDUCE(sums, 0, plus, X);
    return total(sums);
}

static float sum_smooth_l1(Element given, const void *x, const void *y, float beta, ptrdiff_t n) {
    FOR_FLOAT(given, REDUCE(sums, 0, plus, smooth_l1(magnitude(PACKED(x) - PACKED(y)), beta)); return total(sums))
}

static float sum_squares(const float *x, float centre, ptrdiff_t n) {
    REDUCE(sums, 0, plus, (X - centre) * (X - centre));
    return total(sums);
}

static float maximum(const float *x, ptrdiff_t n) {
    REDUCE(maxima, -INFINITY, larger, X);
    float best = maxima[0];
    for (int lane = 1; lane < LANES; lane++) best = maxima[lane] > best ? maxima[lane] : best;
    return best;
}

static void range(const float *x, ptrdiff_t n, float *low, float *high) {
    Floats lows = {0}, highs = {0};
    Ints is_nan = {0};
    EACH(n, lows = smaller(lows, X); highs = larger(highs, X); is_nan |= X != X);
    *low = *high = any(is_nan) ? NAN : 0;
    for (int lane = 0; lane < LANES; lane++) {
        *low = lows[lane] < *low ? lows[lane] : *low;
        *high = highs[lane] > *high ? highs[lane] : *high;
    }
}

static float exponentials(const float *x, float shift, float *to, ptrdiff_t n) {
    Floats sums = {0};
    EACH(n, Floats value = padded(exponential(X - shift), count, 0); sums += value; PUT(to, value));
    return total(sums);
}

static void normalize(const float *x, float centre, float scale, const float *gamma, const float *beta,
                      float *to, ptrdiff_t n) {
    if (beta) EACH(n, PUT(to, (X - centre) * scale * AT(gamma) + AT(beta)));
    else EACH(n, PUT(to, (X - centre) * scale * AT(gamma)));
}

static void softmax_columns(float *tile, ptrdiff_t rows, ptrdiff_t width) {
    const ptrdiff_t count = LANES, end = rows * width;
    for (ptrdiff_t column = 0; column < width; column += LANES) {
        Floats maxima = all(-INFINITY), sums = {0};
        for (ptrdiff_t i = column; i < end; i += width) maxima = larger(maxima, AT(tile));
        for (ptrdiff_t i = column; i < end; i += width) {
            Floats value = exponential(AT(tile) - maxima);
            sums += value;
            PUT(tile, value);
        }
        Floats scale = 1 / sums;
        for (ptrdiff_t i = column; i < end; i += width) PUT(tile, AT(tile) * scale);
    }
}

INLINE Floats swap_neighbours(Floats x) {
    typedef uint64_t Pairs __attribute__((vector_size(4 * LANES)));
    return (Floats)((Pairs)x << 32 | (Pairs)x >> 32);
}

static void rotate(const float *x, const float *cos, const float *sin, float *to, ptrdiff_t heads,
                   ptrdiff_t size, ptrdiff_t span) {
    Floats signs;
    for (int lane = 0; lane < LANES; lane++) signs[lane] = lane % 2 ? 1 : -1;
    for (; heads--; x += size, to += size) {
        if (span == 1) {
            EACH(size, PUT(to, X * AT(cos) + signs * swap_neighbours(X) * AT(sin)));
            continue;
        }
        for (ptrdiff_t start = 0; start < size; start += 2 * span)
            EACH_FROM(start, start + span, Floats low = X, high = AT(x + span);
                      PUT(to, low * AT(cos) - high * AT(sin));
                      PUT(to + span, high * AT(cos + span) + low * AT(sin + span)));
    }
}

INLINE void sum_groups_of(const float *restrict x, ptrdiff_t group, float *restrict to, ptrdiff_t groups) {
    for (ptrdiff_t i = 0; i < groups; i++) {
        float value = x[i * group];
        for (ptrdiff_t j = 1; j < group; j++) value += x[i * group + j];
        to[i] = value;
    }
}

static void sum_groups(const float *x, ptrdiff_t group, float *to, ptrdiff_t groups) {
    switch (group) { /* with a constant size, the compiler vectorises across groups */
        case 1: sum_groups_of(x, 1, to, groups); break;
        case 2: sum_groups_of(x, 2, to, groups); break;
        case 3: sum_groups_of(x, 3, to, groups); break;
        case 4: sum_groups_of(x, 4, to, groups); break;
        case 8: sum_groups_of(x, 8, to, groups); break;
        default:
            if (group < 16) sum_groups_of(x, group, to, groups);
            else for (ptrdiff_t i = 0; i < groups; i++) to[i] = sum(x + i * group, group);
    }
}

/* A vector whose total is the sum. It masks in place of a loop, whose length the processor could not predict. */
INLINE Floats short_sum(const float *x, int64_t n) {
    static const int32_t masks[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    if (__builtin_expect(n > LANES, 0)) return (Floats){sum(x, n)};
    return (Floats)((Ints)load_as(FLOAT32, x, 0, LANES) & (Ints)load_as(FLOAT32, masks, 8 - n, LANES));
}

static void sum_ranges(const float *x, const int64_t *starts, float *to, ptrdiff_t groups) {
    const int64_t origin = starts[0];
    EACH(groups, Floats parts[LANES];
         UNROLL for (int lane = 0; lane < LANES; lane++) parts[lane] = lane >= count ? all(0) :
             short_sum(x + (starts[i + lane] - origin), starts[i + lane + 1] - starts[i + lane]);
         PUT(to, totals(parts)));
}

#include "integer_loops.h"
#include "matrix_loops.h"

static const Loops LOOPS = {
    to_floats, to_integers, narrow, apply, apply_packed, apply_integers, sum_smooth_l1, sum, sum_squares, maximum,
    range, exponentials, normalize, softmax_columns, rotate, sum_groups, sum_ranges, dot_rows, add_rows, sum_rows,
};
