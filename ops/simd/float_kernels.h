/* The operators' inner loops, as one table per instruction set. Pointers need no alignment. */
#ifndef HANS_FLOAT_KERNELS_H
#define HANS_FLOAT_KERNELS_H

#include <stddef.h>
#include <stdint.h>

typedef enum { FLOAT32, FLOAT16, BFLOAT16, INT8, INT32, INT64 } Element; /* floats first */

/* Of tensors x, y and z, and scalars a and b. */
typedef enum {
    SCALE, NEGATE, RELU, ADD, SUBTRACT, MULTIPLY, DIVIDE, SMOOTH_L1, LAST_PACKED = SMOOTH_L1,
    TANH, SIGMOID, SWISH, GELU_TANH, GELU_ERF, SINE, COSINE, LOGARITHM, ADD_SCALED, LESS, GREATER, EQUAL,
    SWIGLU, SWIGLU_GATE_GRAD, QUANTIZE, QUANTIZE_ROW, QUANTIZE_CHANNELS, DEQUANTIZE_CHANNELS,
    LOGICAL_NOT, LOGICAL_AND, LOGICAL_OR, /* only on integers */
    COPY /* only by to_floats and to_integers */
} Formula;

typedef struct {
    const void *data;
    Element element;
    ptrdiff_t stride, count, length; /* the stride is in bytes */
} Rows;

/* Elements in a row. If `is_constant`, they are all alike, and only the first CONSTANT_RUN need exist. */
enum { CONSTANT_RUN = 16 };
typedef struct {
    const void *data;
    int is_constant;
} Run;

typedef struct {
    void (*to_floats)(Element given, const void *from, Element wanted, void *to, ptrdiff_t n);
    /* Truncates, and returns whether every value fits. */
    int (*to_integers)(Element given, const void *from, Element wanted, void *to, ptrdiff_t n);
    /* To a float type, or rounded and saturated to INT8. */
    void (*narrow)(Element, const float *from, void *to, ptrdiff_t n);
    void (*apply)(Formula, const float *x, const float *y, const float *z, float a, float b, float *to,
                  ptrdiff_t n);
    /* As apply, up to LAST_PACKED, in one pass over tensors of one float type. */
    void (*apply_packed)(Formula, Element, Run x, Run y, float a, void *to, ptrdiff_t n);
    /* Sums, differences and products are of the inputs' type, and truths are INT8. */
    void (*apply_integers)(Formula, Element, const void *x, const void *y, void *to, ptrdiff_t n);
    float (*sum_smooth_l1)(Element, const void *x, const void *y, float beta, ptrdiff_t n);
    float (*sum)(const float *x, ptrdiff_t n);
    float (*sum_squares)(const float *x, float centre, ptrdiff_t n);
    float (*maximum)(const float *x, ptrdiff_t n);
    /* The least and the greatest of x and 0. A NaN makes both NaN. */
    void (*range)(const float *x, ptrdiff_t n, float *low, float *high);
    /* Writes exp(x - shift), and returns its sum. */
    float (*exponentials)(const float *x, float shift, float *to, ptrdiff_t n);
    /* (x - centre) * scale * gamma + beta, where beta may be NULL. */
    void (*normalize)(const float *x, float centre, float scale, const float *gamma, const float *beta,
                      float *to, ptrdiff_t n);
    /* In place, down the columns of a tile whose width is a multiple of 8. */
    void (*softmax_columns)(float *tile, ptrdiff_t rows, ptrdiff_t width);
    /* Rotates pairs that lie `span` apart, in heads of `size` elements. */
    void (*rotate)(const float *x, const float *cos, const float *sin, float *to, ptrdiff_t heads,
                   ptrdiff_t size, ptrdiff_t span);
    void (*sum_groups)(const float *x, ptrdiff_t group, float *to, ptrdiff_t groups);
    /* Group i is starts[i] to starts[i + 1], where x begins at starts[0]. Reads up to 8 floats past x. */
    void (*sum_ranges)(const float *x, const int64_t *starts, float *to, ptrdiff_t groups);
    /* to[i * to_stride + r] = x[i] . rows[r]. A product's bits do not depend on the other rows. */
    void (*dot_rows)(const Rows *rows, const float *x, ptrdiff_t vectors, float *to, ptrdiff_t to_stride);
    /* to[i * to_stride + c] += the sum of x[i * x_stride + r] * rows[r][c], taken in the order of r. */
    void (*add_rows)(const Rows *rows, const float *x, ptrdiff_t x_stride, ptrdiff_t vectors, float *to,
                     ptrdiff_t to_stride);
    /* The sum of the rows, in their own type. */
    void (*sum_rows)(const Rows *rows, void *to);
} Loops;

const Loops *hans_portable_loops(void);
const Loops *hans_avx2_loops(void); /* NULL where the processor lacks it */

#endif
