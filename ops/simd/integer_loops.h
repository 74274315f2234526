/* The loops of float_kernels.h that make integers, most of which float32 could not hold. */

/* Compiles the body once for each integer type, which it sees under the name `Type`. */
#define FOR_INTEGER(Type, given, ...)                                                              \
    if ((given) == INT8) { typedef int8_t Type; __VA_ARGS__; }                                     \
    else if ((given) == INT32) { typedef int32_t Type __attribute__((aligned(1))); __VA_ARGS__; }  \
    else { typedef int64_t Type __attribute__((aligned(1))); __VA_ARGS__; }

static void apply_integers(Formula formula, Element given, const void *first, const void *second, void *to,
                           ptrdiff_t n) {
#define INTEGER_CASE(name, Result, value)                                                                    \
    case name:                                                                                               \
        FOR_INTEGER(Integer, given, const Integer *x = first, *y = second; Result *results = to; (void)y;    \
                    for (ptrdiff_t i = 0; i < n; i++) results[i] = (value))                                  \
        break
    switch (formula) { /* unsigned arithmetic wraps around */
        INTEGER_CASE(ADD, Integer, (uint64_t)x[i] + y[i]);
        INTEGER_CASE(SUBTRACT, Integer, (uint64_t)x[i] - y[i]);
        INTEGER_CASE(MULTIPLY, Integer, (uint64_t)x[i] * y[i]);
        INTEGER_CASE(LESS, int8_t, x[i] < y[i]);
        INTEGER_CASE(GREATER, int8_t, x[i] > y[i]);
        INTEGER_CASE(EQUAL, int8_t, x[i] == y[i]);
        INTEGER_CASE(LOGICAL_NOT, int8_t, x[i] == 0);
        INTEGER_CASE(LOGICAL_AND, int8_t, (x[i] != 0) & (y[i] != 0));
        INTEGER_CASE(LOGICAL_OR, int8_t, (x[i] != 0) | (y[i] != 0));
        default: break;
    }
}

INLINE int truncate_floats(Element element, const void *from, ptrdiff_t size, char *to, ptrdiff_t n) {
    const float above = size == 1 ? 128 : size == 4 ? 0x1p31f : 0x1p63f;
    const float below = size == 1 ? -129 : -above * (1 + 0x1p-23f);
    Ints misfits = {0};
    EACH(n, Floats value = load_as(element, from, i, count);
         if (__builtin_expect(any(~(magnitude(value) < above)), 0)) {
             Ints fits = (value > below) & (value < above);
             misfits |= ~fits;
             value = pick(fits, value, all(0));
         }
         if (size == 8) {
             Longs longs = __builtin_convertvector(value, Longs);
             memcpy(to + 8 * i, &longs, 8 * count);
         } else {
             Ints ints = __builtin_convertvector(value, Ints);
             Bytes bytes = shorten_to_bytes(ints);
             memcpy(to + size * i, size == 4 ? (void *)&ints : &bytes, size * count);
         });
    return !any(misfits);
}

static int to_integers(Element given, const void *from, Element wanted, void *to, ptrdiff_t n) {
    if (given < INT8) {
        FOR_INTEGER(Result, wanted, FOR_FLOAT(given, return truncate_floats(element, from, sizeof(Result), to, n)))
    }
    FOR_INTEGER(Result, wanted, FOR_INTEGER(Integer, given, {
        const Integer *x = from;
        Result *results = to;
        Integer lost = 0;
        for (ptrdiff_t i = 0; i < n; i++) {
            Integer value = x[i];
            results[i] = value;
            lost |= value ^ (Integer)(Result)value;
        }
        return !lost;
    }))
}
