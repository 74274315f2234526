/* The loops of float_kernels.h that take the rows of a matrix, in its own type. */

enum { ROWS_AT_ONCE = 8, VECTORS_AT_ONCE = 4 };

INLINE void dot_rows_of(Element element, const Rows *rows, const float *x, ptrdiff_t vectors, float *to,
                        ptrdiff_t to_stride) {
    const ptrdiff_t n = rows->length, last = rows->count - 1;
    for (ptrdiff_t first = 0; first <= last; first += ROWS_AT_ONCE) {
        const char *row[ROWS_AT_ONCE];
        for (int r = 0; r < ROWS_AT_ONCE; r++) /* past the end, repeat the last row */
            row[r] = (const char *)rows->data + (first + r < last ? first + r : last) * rows->stride;
        for (ptrdiff_t vector = 0; vector < vectors; vector++) {
            const float *factors = x + vector * n;
            const char *ahead = row[ROWS_AT_ONCE - 1] + rows->stride;
            Floats sums[ROWS_AT_ONCE] = {{0}};
            ptrdiff_t done = 0;
            for (; done + 2 * LANES <= n; done += 2 * LANES) {
                Pair factor = load_pair_like(element, FLOAT32, factors, done);
                UNROLL for (int line = 0; line < ROWS_AT_ONCE * 2 * LANES * size_of(element); line += 64)
                    __builtin_prefetch(ahead + done * ROWS_AT_ONCE * size_of(element) + line);
                UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++) {
                    Pair weight = load_pair(element, row[r], done);
                    sums[r] += factor.first * weight.first;
                    sums[r] += factor.second * weight.second;
                }
            }
            EACH_FROM(done, n, Floats factor = AT(factors);
                      UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++) sums[r] += factor * PACKED(row[r]));
            Floats products[ROWS_AT_ONCE / LANES];
            UNROLL for (int part = 0; part < ROWS_AT_ONCE / LANES; part++) products[part] = totals(sums + part * LANES);
            if (first + ROWS_AT_ONCE <= rows->count) memcpy(to + vector * to_stride + first, products, sizeof products);
            else memcpy(to + vector * to_stride + first, products, (rows->count - first) * sizeof(float));
        }
    }
}

static void dot_rows(const Rows *rows, const float *x, ptrdiff_t vectors, float *to, ptrdiff_t to_stride) {
    FOR_FLOAT(rows->element, dot_rows_of(element, rows, x, vectors, to, to_stride))
}

/* Keeps the sums of `vectors` vectors and `parts` times `count` columns, from column i on, in registers. */
INLINE void add_tile(Element element, int vectors, int parts, ptrdiff_t i, ptrdiff_t count, Rows rows, const float *x,
                     ptrdiff_t x_stride, float *to, ptrdiff_t to_stride) {
    Floats sums[VECTORS_AT_ONCE][4];
    UNROLL for (int v = 0; v < vectors; v++)
        UNROLL for (int part = 0; part < parts; part++) sums[v][part] = AT(to + v * to_stride + part * LANES);
    for (ptrdiff_t r = 0; r < rows.count; r++)
        UNROLL for (int part = 0; part < parts; part++) {
            Floats weights = load_as(element, (const char *)rows.data + r * rows.stride, i + part * LANES, count);
            UNROLL for (int v = 0; v < vectors; v++) sums[v][part] += x[v * x_stride + r] * weights;
        }
    UNROLL for (int v = 0; v < vectors; v++)
        UNROLL for (int part = 0; part < parts; part++) PUT(to + v * to_stride + part * LANES, sums[v][part]);
}

INLINE void add_tiles(Element element, int vectors, int parts, Rows rows, const float *x, ptrdiff_t x_stride,
                      float *to, ptrdiff_t to_stride) {
    ptrdiff_t done = 0;
    for (; done + parts * LANES <= rows.length; done += parts * LANES)
        add_tile(element, vectors, parts, done, LANES, rows, x, x_stride, to, to_stride);
    EACH_FROM(done, rows.length, add_tile(element, vectors, 1, i, count, rows, x, x_stride, to, to_stride));
}

static void add_rows(const Rows *rows, const float *x, ptrdiff_t x_stride, ptrdiff_t vectors, float *to,
                     ptrdiff_t to_stride) {
    ptrdiff_t v = 0;
    FOR_FLOAT(rows->element, {
        for (; v + VECTORS_AT_ONCE <= vectors; v += VECTORS_AT_ONCE)
            add_tiles(element, VECTORS_AT_ONCE, 2, *rows, x + v * x_stride, x_stride, to + v * to_stride, to_stride);
        for (; v < vectors; v++) add_tiles(element, 1, 4, *rows, x + v * x_stride, 0, to + v * to_stride, 0);
    })
}

INLINE void sum_rows_of(Element element, Rows rows, void *to) {
    const char *data = rows.data;
    ptrdiff_t done = 0;
    for (; done + 4 * LANES <= rows.length; done += 4 * LANES) {
        Pair sums[2] = {{{0}}};
        for (ptrdiff_t r = 0; r < rows.count; r++)
            UNROLL for (int part = 0; part < 2; part++) {
                Pair terms = load_pair(element, data + r * rows.stride, done + part * 2 * LANES);
                sums[part].first += terms.first;
                sums[part].second += terms.second;
            }
        UNROLL for (int part = 0; part < 2; part++) store_pair(element, to, done + part * 2 * LANES, sums[part]);
    }
    EACH_FROM(done, rows.length, Floats sums = {0};
              for (ptrdiff_t r = 0; r < rows.count; r++) sums += PACKED(data + r * rows.stride);
              store_as(element, to, i, count, sums));
}

static void sum_rows(const Rows *rows, void *to) { FOR_FLOAT(rows->element, sum_rows_of(element, *rows, to)) }
