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

static void widen(Element given, const void *from, float *to, ptrdiff_t n) {
    if (given == INT8) EACH(n, PUT(to, load_as(INT8, from, i, count)));
    else FOR_FLOAT(given, EACH(n, PUT(to, load_as(element, from, i, count))))
}

static void narrow(Element given, const float *from, void *to, ptrdiff_t n) {
    if (given == INT8) EACH(n, store_as(INT8, to, i, count, AT(from)));
    else FOR_FLOAT(given, EACH(n, store_as(element, to, i, count, AT(from))))
}

INLINE Floats smooth_l1(Floats distance, float beta) {
    float curvature = 0.5f / (beta + 0x1p-126f); /* finite even for the smallest beta */
    return pick(distance < beta, distance * curvature * distance, distance - 0.5f * beta);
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
        CASE(COPY, X);
        CASE(SCALE, X * a);
        CASE(NEGATE, -X);
        CASE(TANH, hyperbolic_tangent(X));
        CASE(RELU, larger(X, all(0)));
        CASE(SIGMOID, times_sigmoid(all(1), X));
        CASE(SWISH, times_sigmoid(X, a * X));
        CASE(GELU_TANH, times_sigmoid(X, 1.59576912f * X * (1 + 0.044715f * X * X)));
        CASE(GELU_ERF, X * normal_cdf(X));
        CASE(LOGICAL_NOT, one_if(X == 0));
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
        CASE(LOGICAL_AND, one_if((X != 0) & (Y != 0)));
        CASE(LOGICAL_OR, one_if((X != 0) | (Y != 0)));
        CASE(SMOOTH_L1, smooth_l1(magnitude(X - Y), a));
        CASE(SWIGLU, times_sigmoid(X, X) * Y);
        CASE(SWIGLU_GATE_GRAD, swish_slope(X) * Y * Z);
        CASE(QUANTIZE_CHANNELS, nearest(X / Y) + Z);
        CASE(DEQUANTIZE_CHANNELS, (X - Z) * Y);
    }
}

#define PACKED(from) load_as(element, from, i, count)

/* These formulas are so cheap that separate passes to widen and narrow would dominate. */
static int apply_packed(Formula formula, Element given, const void *x, const void *y, float a, void *to,
                        ptrdiff_t n) {
#define PACKED_CASE(name, value) case name: FOR_FLOAT(given, EACH(n, store_as(element, to, i, count, value))) return 1
    switch (formula) {
        PACKED_CASE(SCALE, PACKED(x) * a);
        PACKED_CASE(NEGATE, -PACKED(x));
        PACKED_CASE(RELU, larger(PACKED(x), all(0)));
        PACKED_CASE(ADD, PACKED(x) + PACKED(y));
        PACKED_CASE(SUBTRACT, PACKED(x) - PACKED(y));
        PACKED_CASE(MULTIPLY, PACKED(x) * PACKED(y));
        PACKED_CASE(DIVIDE, PACKED(x) / PACKED(y));
        PACKED_CASE(SMOOTH_L1, smooth_l1(magnitude(PACKED(x) - PACKED(y)), a));
        default: return 0;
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

static void sum_ranges(const float *x, const int64_t *starts, float *to, ptrdiff_t groups) {
    Ints lanes;
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
    for (ptrdiff_t group = 0; group < groups; group++) {
        int32_t n = starts[group + 1] - starts[group];
        /* A mask in place of a loop, whose length the processor could not predict. */
        to[group] = n > LANES ? sum(x, n) : total((Floats)((Ints)load_as(FLOAT32, x, 0, LANES) & (lanes < n)));
        x += n;
    }
}

enum { ROWS_AT_ONCE = 8 };

INLINE void dot_rows_of(Element element, const Rows *rows, const float *x, ptrdiff_t vectors, float *to,
                        ptrdiff_t to_stride) {
    const ptrdiff_t n = rows->length, last = rows->count - 1;
    for (ptrdiff_t first = 0; first <= last; first += ROWS_AT_ONCE) {
        const char *row[ROWS_AT_ONCE];
        for (int r = 0; r < ROWS_AT_ONCE; r++) /* past the end, repeat the last row */
            row[r] = (const char *)rows->data + (first + r < last ? first + r : last) * rows->stride;
        for (ptrdiff_t vector = 0; vector < vectors; vector++) {
            Floats sums[ROWS_AT_ONCE] = {{0}};
            float totals[ROWS_AT_ONCE];
            const char *ahead = row[ROWS_AT_ONCE - 1] + rows->stride;
            EACH(n, Floats factor = AT(x + vector * n);
                 for (int line = 0; line < ROWS_AT_ONCE * LANES * size_of(element); line += 64)
                     __builtin_prefetch(ahead + i * ROWS_AT_ONCE * size_of(element) + line);
                 _Pragma("GCC unroll 8")
                 for (int r = 0; r < ROWS_AT_ONCE; r++) sums[r] += factor * load_as(element, row[r], i, count));
            _Pragma("GCC unroll 8")
            for (int r = 0; r < ROWS_AT_ONCE; r++) totals[r] = total(sums[r]);
            for (int r = 0; r < ROWS_AT_ONCE && first + r <= last; r++) to[vector * to_stride + first + r] = totals[r];
        }
    }
}

static void dot_rows(const Rows *rows, const float *x, ptrdiff_t vectors, float *to, ptrdiff_t to_stride) {
    FOR_FLOAT(rows->element, dot_rows_of(element, rows, x, vectors, to, to_stride))
}

INLINE void add_rows_of(Element element, const Rows *rows, const float *weights, float *to) {
    const char *data = rows->data;
    ptrdiff_t done = 0;
    for (; done + 4 * LANES <= rows->length; done += 4 * LANES) {
        Floats sums[4];
        for (int part = 0; part < 4; part++) sums[part] = load_as(FLOAT32, to, done + part * LANES, LANES);
        for (ptrdiff_t r = 0; r < rows->count; r++)
            for (int part = 0; part < 4; part++)
                sums[part] += weights[r] * load_as(element, data + r * rows->stride, done + part * LANES, LANES);
        for (int part = 0; part < 4; part++) store_as(FLOAT32, to, done + part * LANES, LANES, sums[part]);
    }
    EACH_FROM(done, rows->length, Floats sums = AT(to);
              for (ptrdiff_t r = 0; r < rows->count; r++)
                  sums += weights[r] * load_as(element, data + r * rows->stride, i, count);
              PUT(to, sums));
}

static void add_rows(const Rows *rows, const float *weights, float *to) {
    FOR_FLOAT(rows->element, add_rows_of(element, rows, weights, to))
}

static const Loops LOOPS = {
    widen, narrow, apply, apply_packed, sum_smooth_l1, sum, sum_squares, maximum, exponentials, normalize,
    softmax_columns, rotate, sum_groups, sum_ranges, dot_rows, add_rows,
};
