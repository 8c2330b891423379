// The vectorised stages of the mesh term, for the best instructions that this CPU has. Each call is one task.
#pragma once

#include "backend/stage_args.hpp"
#include "cpu/mesh/tiling.hpp"
#include "cpu/runtime/targets.hpp"
#include "math/window.hpp"

namespace ewaldine::cpu {

inline constexpr int kSortBlock = 128;

/// Each array holds one chunk, rounded up to a multiple of kSortBlock atoms.
template <class Real>
struct SortScratch {
    Real* offsets_and_charges;
    std::int32_t* columns;
    std::int32_t* packed_cells;
};

template <class Real>
struct SortKernels {
    int lanes;
    /// Sorts atoms [begin, end) by column into the same range of `sorted`. `starts` receives each column's first
    /// index, followed by `end`. Returns the first input error, or kNoError.
    PackedError (*sort)(const SpreadArgs& args, const Tiling& tiling, int begin, int end,
                        const SortScratch<Real>& scratch, int* starts, MeshAtom<Real>* sorted);
};

/// The arguments shared by spreading and gathering one column.
template <class Real>
struct ColumnTask {
    const Tiling& tiling;
    const WindowPolynomials<Real>& window;
    /// The same polynomials as whole rows: [cell along z][power][point], zero outside the window.
    /// A vector that holds two rows has the row twice.
    const Real* row_weights;
    const Real* row_slopes;
    const MeshAtom<Real>* atoms;
    const int* starts;  ///< Each slice's first index in `atoms`, followed by the column's end.
    Real* slice;        ///< The thread's scratch.
};

template <class Real>
struct SpreadKernels {
    /// Overwrites the column's buffer with its atoms' charge.
    void (*spread)(const ColumnTask<Real>& task, Real* buffer);
    /// Overwrites one x plane of the grid with the sum of the column buffers that touch it.
    void (*merge)(const Tiling& tiling, const Real* buffers, const int* starts, int x, Real* plane);
};

template <class Real>
struct GatherKernels {
    /// Interpolates the potential, whose rows along z must repeat periodically to their full length.
    void (*gather)(const ColumnTask<Real>& task, int column, const Real* potential, const GatherScale<Real>& scale,
                   const Outputs& outputs);
};

BothPrecisions<SortKernels> get_sort_kernels();
BothPrecisions<SpreadKernels> get_spread_kernels(int order);
BothPrecisions<GatherKernels> get_gather_kernels(int order);

}  // namespace ewaldine::cpu
