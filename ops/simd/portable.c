/* Four lanes, which the compiler maps to SSE2, NEON or scalars. */
#define LANES 4
#include "float_loops.h"

const Loops *hans_portable_loops(void) { return &LOOPS; }
