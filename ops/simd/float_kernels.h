/* The operators' inner loops, as one table per instruction set. Pointers need no alignment. */
#ifndef HANS_FLOAT_KERNELS_H
#define HANS_FLOAT_KERNELS_H

#include <stddef.h>
#include <stdint.h>

typedef enum { FLOAT32, FLOAT16, BFLOAT16, INT8 } Element;

/* Of tensors x, y and z, and scalars a and b. */
typedef enum {
    COPY, SCALE, NEGATE, TANH, RELU, SIGMOID, SWISH, GELU_TANH, GELU_ERF, LOGICAL_NOT, QUANTIZE,
    SINE, COSINE, LOGARITHM,
    ADD, SUBTRACT, MULTIPLY, DIVIDE, ADD_SCALED, LESS, GREATER, EQUAL, LOGICAL_AND, LOGICAL_OR, SMOOTH_L1,
    SWIGLU, SWIGLU_GATE_GRAD, QUANTIZE_CHANNELS, DEQUANTIZE_CHANNELS
} Formula;

typedef struct {
    const void *data;
    Element element;
    ptrdiff_t stride, count, length; /* the stride is in bytes */
} Rows;

typedef struct {
    void (*widen)(Element, const void *from, float *to, ptrdiff_t n);
    void (*narrow)(Element, const float *from, void *to, ptrdiff_t n);
    void (*apply)(Formula, const float *x, const float *y, const float *z, float a, float b, float *to,
                  ptrdiff_t n);
    /* As apply, in one pass over tensors of one float type. Returns 0 for formulas that it lacks. */
    int (*apply_packed)(Formula, Element, const void *x, const void *y, float a, void *to, ptrdiff_t n);
    float (*sum_smooth_l1)(Element, const void *x, const void *y, float beta, ptrdiff_t n);
    float (*sum)(const float *x, ptrdiff_t n);
    float (*sum_squares)(const float *x, float centre, ptrdiff_t n);
    float (*maximum)(const float *x, ptrdiff_t n);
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
    /* to += the sum of weights[r] * rows[r]. */
    void (*add_rows)(const Rows *rows, const float *weights, float *to);
} Loops;

const Loops *hans_portable_loops(void);
const Loops *hans_avx2_loops(void); /* NULL where the processor lacks it */

#endif
