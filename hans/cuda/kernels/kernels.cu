// The one translation unit. NVRTC has no standard headers, so none is used.
// Every kernel takes blocks of THREADS threads, and only 64-bit arguments.
#include "copies.cuh"
#include "frame_decoder.cuh"
#include "hans_decode.cuh"
#include "hans_encode.cuh"
