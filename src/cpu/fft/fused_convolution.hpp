// The convolution with one line of the grid in each lane of a vector.
//
// A plane's even and odd rows form one complex line along y, whose transform unfolds into the first ny / 2 + 1
// frequencies. Those are transposed into the lanes for the transforms along z and x. No other step shuffles lanes.
#pragma once

#include <optional>
#include <vector>

#include "backend/stage_args.hpp"
#include "cpu/fft/influence_table.hpp"
#include "cpu/mesh/tiling.hpp"
#include "cpu/runtime/parallel_executor.hpp"
#include "cpu/runtime/targets.hpp"
#include "math/fft.hpp"

namespace ewaldine::cpu {

inline constexpr int kMaxRadix = 10;

template <class Real>
struct LineTransform {
    FftAxis axis;
    std::vector<Complex<Real>> roots;
};

/// Counts are of complex vectors.
template <class Real>
struct FusedLayout {
    Int3 grid;
    std::ptrdiff_t row_length;  ///< In the real grid.
    std::array<LineTransform<Real>, 3> lines;
    std::vector<Complex<Real>> unfolding_roots;
    std::vector<Frequency<double>> x_frequencies;  ///< By digit-reversed index.
    int bands;                                     ///< The vectors that hold the frequencies along y.
    std::ptrdiff_t plane_stride;                   ///< A plane of the spectrum is [band][z].
};

/// Over one line along x, for each lane: the power times the influence function, and times its slope with the 0th, the
/// 1st and the 2nd power of the frequency.
struct alignas(64) LineSums {
    std::array<std::array<double, 16>, 4> moments;
};

template <class Real>
struct FusedKernels {
    int lanes;
    void (*transform_plane_forward)(const FusedLayout<Real>& layout, const Real* plane, Real* spectrum, Real* scratch);
    void (*transform_plane_inverse)(const FusedLayout<Real>& layout, Real* spectrum, Real* plane, Real* scratch);
    /// `slopes` and `sums` may be null.
    void (*solve_line)(const FusedLayout<Real>& layout, Real* first, const Real* influence, const Real* slopes,
                       bool inverse, Real* scratch, LineSums* sums);
};

BothPrecisions<FusedKernels> get_fused_kernels();

template <class Real>
class FusedConvolution {
public:
    /// Returns nullopt if ny is odd, or if a size has a prime factor over 7.
    static std::optional<FusedConvolution> make(const Tiling& tiling, const InfluenceFunction<Real>& influence);

    /// Reserves each thread's scratch memory. Call it before the transforms.
    void reserve_scratch(const ParallelExecutor& executor) { scratch_.reserve(executor.size * scratch_size_); }
    void transform_plane_forward(int x, const Real* plane, int thread) const {
        kernels_.transform_plane_forward(layout_, plane, get_spectrum_plane(x), get_scratch(thread));
    }
    /// Returns the sums, if `args` requests them.
    EnergySum solve(const ParallelExecutor& executor, const ConvolveArgs& args);
    void transform_plane_inverse(int x, Real* plane, int thread) const {
        kernels_.transform_plane_inverse(layout_, get_spectrum_plane(x), plane, get_scratch(thread));
    }

private:
    FusedConvolution(const FusedKernels<Real>& kernels, FusedLayout<Real> layout,
                     const InfluenceFunction<Real>& influence);

    [[nodiscard]] Real* get_spectrum_plane(int x) const {
        return spectrum_.data() + 2 * kernels_.lanes * layout_.plane_stride * x;
    }
    [[nodiscard]] Real* get_scratch(int thread) const { return scratch_.data() + thread * scratch_size_; }
    void tabulate_line(int first_y, int z, Real* values, Real* slopes) const;
    [[nodiscard]] EnergySum combine_lane_sums(const LineSums& sums, int first_y, int z) const;

    FusedKernels<Real> kernels_;
    FusedLayout<Real> layout_;
    InfluenceTable<Real> table_;  ///< [band][z][x][lane], in the transforms' order.
    Buffer<Real> spectrum_;
    std::size_t scratch_size_;
    Buffer<Real> scratch_;
    Buffer<EnergySum> partial_sums_;
};

}  // namespace ewaldine::cpu
