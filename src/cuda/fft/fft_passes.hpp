// The passes of an FFT in shared memory, as the host plans them.
#pragma once

#include <array>
#include <vector>

#include "math/fft.hpp"

namespace ewaldine::cuda {

inline constexpr int kMaxRadix = 16;
inline constexpr int kMaxFftPasses = 8;

/// One set of butterflies on every line of an array. Offsets and strides count complex numbers.
struct alignas(16) FftPass {
    int radix;
    int butterflies;  ///< On all lines together.
    Divisor lines;
    Divisor gap;  ///< Between a butterfly's points, along the line.
    int line_stride;
    int point_stride;
    int first_root;
    int root_step;
};

/// The pass that splits each run of `span` points. Its roots are the first ones.
EWALDINE_HD FftPass make_pass(int points, int span, int radix, int lines, int line_stride, int point_stride) {
    return {.radix = radix,
            .butterflies = lines * (points / radix),
            .lines = Divisor(lines),
            .gap = Divisor(span / radix),
            .line_stride = line_stride,
            .point_stride = point_stride,
            .first_root = 0,
            .root_step = points / span};
}

struct FftPasses {
    std::array<FftPass, kMaxFftPasses> list;
    int count;
};

/// Appends the passes for these lines, and the roots of unity that they read.
template <class Real>
void add_passes(const FftAxis& axis, int lines, int line_stride, int point_stride, FftPasses& passes,
                std::vector<Complex<Real>>& roots) {
    int span = axis.points();
    for (const int radix : axis.radices()) {
        FftPass& pass = passes.list[passes.count++];
        pass = make_pass(axis.points(), span, radix, lines, line_stride, point_stride);
        pass.first_root = static_cast<int>(roots.size());
        span /= radix;
    }
    for (int k = 0; k < axis.points(); ++k) roots.push_back(unit_root<Real>(k, axis.points()));
}

}  // namespace ewaldine::cuda
