// Metal's standard library, for compute kernels, in C++17 that clang and NVRTC both accept.
//
// It stands on target.h alone. What is not part of Metal is in metal::__impl, or starts with `__`.
#pragma once

#include "metal_traits.h"
#include "metal_limits.h"
#include "metal_vector.h"
#include "metal_array.h"
#include "metal_lift.h"
#include "metal_math.h"
#include "metal_integer.h"
#include "metal_geometric.h"
#include "metal_matrix.h"
#include "metal_pack.h"
#include "metal_atomic.h"
#include "metal_simd.h"
#include "metal_simd_matrix.h"
#include "metal_logging.h"
#include "metal_builtins.h"
#include "metal_shift.h"
#include "metal_padding.h"

#undef __WB_LIFT

#include "entry.h"
