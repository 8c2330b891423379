// The convolution in three launches: forward FFT of planes; forward FFT, solve and inverse FFT of lines; inverse FFT of
// planes. Planes that are too large for shared memory, or too few for the device, take two launches in each direction:
// rows, then columns.
//
// It runs in place in the real grid, with adjacent points along z packed as one complex number. The transforms are then
// complex, and the solve recovers the real grid's spectrum from each mode k and its mirror -k.
#pragma once

#include <optional>
#include <vector>

#include "cuda/fft/fft_passes.hpp"
#include "cuda/mesh/grids.hpp"
#include "cuda/runtime/buffer.hpp"
#include "math/window.hpp"

namespace ewaldine::cuda {

/// What a block keeps in shared memory: its array, then the roots of unity.
template <class Real>
struct SharedTransform {
    FftPasses passes;
    const Complex<Real>* roots;
    int root_count;
    int array_size;
    /// If true, a block that starts early runs the FFT passes once without data, to warm the instruction cache. On a
    /// small grid, fetching the code takes longer than running it.
    bool warm_instruction_cache;
};

/// One block transforms one patch of the grid, seen as a matrix of nx ny rows.
template <class Real>
struct Patches {
    SharedTransform<Real> transform;
    int rows;
    Divisor columns;
    int row_stride;  ///< In shared memory.
    int grid_rows;
    int grid_columns;
    int per_row;  ///< The number of patches across a row.
    LaunchConfig launch_config;
};

/// A line along x, and the one with the opposite frequencies, as columns of a plane.
template <class Real>
struct alignas(16) LinePair {
    std::array<int, 2> columns;
    int y;
    int z;
    std::array<Real, 2> window;  ///< The factors of y and z, at z and at z + nz / 2.
    Complex<Real> root;          ///< exp(-2 pi i z / nz).
};

/// The frequency, mirror index and window factor at one output index of the forward transform along x.
template <class Real>
struct alignas(16) LinePoint {
    int x;
    int mirror;
    Real window;
};

/// One block takes `width` pairs of lines, a power of two.
template <class Real>
struct Lines {
    SharedTransform<Real> transform;
    const LinePair<Real>* pairs;
    const LinePoint<Real>* points;
    int pair_count;
    int width;
    EnergySum* partials;
    LaunchConfig launch_config;
};

/// Threads per block, limited by register use.
template <class Real>
inline constexpr int kMaxPatchThreads = 4096 / sizeof(Real);
template <class Real>
inline constexpr int kMaxLineThreads = 2048 / sizeof(Real);

template <class Real>
class FusedConvolution {
public:
    /// Returns nullopt if nz is odd, or if an axis is too long or has a large prime factor.
    static std::optional<FusedConvolution> make(const Context& context, const Grids<Real>& grids,
                                                const WindowTable& window);

    void run(const ConvolveCall& call, const Grids<Real>& grids) const;

private:
    using Axes = std::array<FftAxis, 3>;

    /// These return false if a block's data does not fit in shared memory.
    bool add_patches(const Context& context, const Axes& axes, int rows, int columns, bool along_y, bool along_z);
    bool plan_patches(const Context& context, const Axes& axes);
    bool plan_lines(const Context& context, const Axes& axes, const Grids<Real>& grids, const WindowTable& window);
    void set_roots(const Context& context, const std::vector<Complex<Real>>& roots, SharedTransform<Real>& transform);

    std::vector<Patches<Real>> patches_;
    Lines<Real> lines_{};
    std::vector<Buffer<Complex<Real>>> roots_;
    Buffer<LinePair<Real>> pairs_;
    Buffer<LinePoint<Real>> points_;
    Buffer<EnergySum> partials_;
};

/// The kernel launches. transform_inverse also reduces the lines' partial sums, if the call requests sums.
template <class Real>
void transform_forward(const ConvolveCall& call, const Grids<Real>& grids, const Patches<Real>& patches, bool first);
template <class Real>
void solve_lines(const ConvolveCall& call, const Grids<Real>& grids, const Lines<Real>& lines);
template <class Real>
void transform_inverse(const ConvolveCall& call, const Grids<Real>& grids, const Patches<Real>& patches,
                       const Lines<Real>& lines, bool last);

}  // namespace ewaldine::cuda
