// Which of Highway's targets are built. Include this before any of Highway's headers.
#pragma once

// The kernels need vector lengths that are known at compile time.
#define EWALDINE_SCALABLE_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
// Each target compiles every kernel again. On x86 these remain: AVX-512 without its extensions, which have the lower
// bits; AVX2; and scalar code for older CPUs, which compiles faster than emulated vectors.
#define HWY_DISABLED_TARGETS (EWALDINE_SCALABLE_TARGETS | HWY_SSE4 | HWY_SSSE3 | (HWY_AVX3 - 1))
#define HWY_BROKEN_EMU128 1  // NOLINT(modernize-macro-to-enum)

#include <tuple>

namespace ewaldine::cpu {

/// Highway dispatches plain functions only, so each file exports one that returns its kernels.
template <template <class> class Kernels>
using BothPrecisions = std::tuple<Kernels<float>, Kernels<double>>;

}  // namespace ewaldine::cpu
