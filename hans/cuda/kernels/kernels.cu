// The one translation unit. NVRTC has no standard headers, so none is used.
// Every kernel takes blocks of THREADS or of TEAM threads, and only 64-bit arguments.
#include "copies.cuh"
#include "frame_decoder.cuh"
#include "hans_decode.cuh"
#include "hans_encode.cuh"
#include "operator_places.cuh"
#include "operator_planner.cuh"
#include "team_decoder.cuh"
#include "team_encoder.cuh"
