// The decomposition of the grid into tiles, and the state of the atom sort.
//
// One block processes one tile, which it holds in shared memory with a halo. Atoms keep their tiles between calls: a
// tile has a margin for their motion, and an atom that leaves it takes the slower out-of-tile path.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/packed_error.hpp"
#include "cuda/runtime/runtime.hpp"
#include "math/lattice.hpp"

namespace ewaldine::cuda {

/// A fractional coordinate in fixed point, where wrapping into the cell is integer overflow.
template <class Real>
using Fraction = std::conditional_t<sizeof(Real) == sizeof(float), std::uint32_t, unsigned long long>;

/// An atom relative to its tile. In the tile, `words` are its offsets in its cell, and their low bytes hold the
/// shared-memory index of its first point. Out of the tile, they are its fractional coordinates, and words[2] is odd.
template <class Real>
struct alignas(16) TileAtom {
    std::array<Fraction<Real>, 3> words;
    Real charge;
};

/// A block takes its atoms in batches of this many for each thread.
template <class Real>
inline constexpr int kAtomsPerThread = sizeof(Real) == sizeof(float) ? 4 : 2;

/// The threads that a multiprocessor has registers for. It is also the largest block.
template <class Real>
constexpr int get_max_resident_threads(int order) {
    return sizeof(Real) == sizeof(float) && order <= 6 ? 1024 : 512;
}

struct Tiling {
    Int3 grid;
    Int3 cells;  ///< Of one tile.
    Int3 tiles;
    Int3 span;   ///< The points that a tile touches: its cells, the margin and the window.
    int margin;  ///< In cells, for both sides together.
    int order;
    int plane_stride;  ///< In shared memory, where rows are span[2] apart.
    int threads;
    int gather_threads;
    int batch;  ///< In atoms.

    [[nodiscard]] EWALDINE_HD int tile_count() const { return tiles[0] * tiles[1] * tiles[2]; }
    [[nodiscard]] EWALDINE_HD int grid_points() const { return grid[0] * grid[1] * grid[2]; }
    [[nodiscard]] EWALDINE_HD int shared_points() const { return round_up(span[0] * plane_stride, 4); }

    /// The size of the points, a batch of atoms, and BankScheduler's table.
    template <class Real>
    [[nodiscard]] std::size_t shared_bytes() const {
        return shared_points() * sizeof(Real) + batch * sizeof(TileAtom<Real>) +
               get_schedule_size() * sizeof(std::uint16_t);
    }
    [[nodiscard]] EWALDINE_HD int get_schedule_size() const { return 2 * batch + 32; }
};

template <class Real>
Tiling choose_tiling(const Context& context, const Int3& grid, int order, int atoms);

inline constexpr int kSortCheckSampleCount = 32;

/// In device memory, so that the decision to sort again needs no host synchronisation.
struct SortState {
    /// The atom count, tile size and index array that the sort order is valid for.
    struct Layout {
        int atoms;
        Int3 cells;
        const int* ids;
    };
    /// The tiles of a sample of atoms at the last sort. If these have left their tiles, so have most other atoms.
    using SampleTiles = std::array<int, kSortCheckSampleCount>;

    // Spreading only reads these, so that all its blocks decide alike. The kernel after it updates them.
    Layout layout;
    int is_sort_required;
    SampleTiles sample_tiles;

    // Spreading writes these.
    Layout new_layout;
    SampleTiles new_sample_tiles;
    unsigned out_of_tile_count;
    unsigned long long largest_charge;  ///< The bits of a double.
    std::array<unsigned, 2> chunks_claimed;
    std::array<unsigned, 2> chunks_done;

    unsigned out_of_tile_cost;  ///< Since the last sort, in atoms that could have been sorted in that time.
    unsigned sort_count;
};

/// Counters this far apart lie in different memory sectors, so their atomics do not serialise.
inline constexpr int kCounterStride = 8;

/// The atoms by tile.
template <class Real>
struct TiledAtoms {
    SortState* state;
    int* counters;  ///< Zero between sorts.
    int* starts;
    int* ids;
    TileAtom<Real>* atoms;  ///< Written by spreading, for gathering. A sort uses it as scratch.
};

}  // namespace ewaldine::cuda
