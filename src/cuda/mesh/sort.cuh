// Sorting atoms into tiles. It runs at the start of the spreading kernel, on the steps that need it, so it costs no
// extra launch and a captured graph sorts without the host.
#pragma once

#include "cuda/mesh/tile.cuh"
#include "cuda/runtime/grid_queue.cuh"

namespace ewaldine::cuda {

/// Reads several atoms of an array, with all the loads in flight together.
template <int kComponents, int kAtoms, class Value>
__device__ __forceinline__ void load_atom_values(const StridedArray<const char, kComponents>& array,
                                                 const int (&atoms)[kAtoms], Value (&values)[kAtoms]) {
    const auto read = [&]<class Source>(Source) {
        Source raw[kAtoms][kComponents];
#pragma unroll
        for (int k = 0; k < kAtoms; ++k) {
#pragma unroll
            for (int c = 0; c < kComponents; ++c) {
                raw[k][c] = __ldca(reinterpret_cast<const Source*>(array.first[c] + 1LL * atoms[k] * array.stride));
            }
        }
#pragma unroll
        for (int k = 0; k < kAtoms; ++k) {
#pragma unroll
            for (int c = 0; c < kComponents; ++c) values[k][c] = raw[k][c];
        }
    };
    if (array.single) {
        read(float{});
    } else {
        read(double{});
    }
}

/// The caller's atoms, as spreading reads them.
struct AtomSource {
    StridedArray<const char, 3> positions;
    StridedArray<const char, 1> charges;
    int count;
    LatticeSource lattice;

    /// Returns a bit for each position that is unusable or very far away, whose fraction is arbitrary.
    template <class Real, int kAtoms>
    __device__ __forceinline__ unsigned load_fractions(const int (&atoms)[kAtoms],
                                                       std::array<Fraction<Real>, 3> (&fractions)[kAtoms]) const {
        Vector loaded[kAtoms];
        load_atom_values(positions, atoms, loaded);
        const Matrix reciprocal = lattice.get().reciprocal;
        unsigned failed = 0;
#pragma unroll
        for (int k = 0; k < kAtoms; ++k) {
            if constexpr (sizeof(Real) == sizeof(float)) {
                failed |= to_fraction_fast(reciprocal, loaded[k], fractions[k]) ? 0 : 1U << k;
            } else {
                failed |= to_fraction<Real>(reciprocal, loaded[k], fractions[k]) ? 0 : 1U << k;
            }
        }
        return failed;
    }

    [[nodiscard]] __device__ int get_sample_index() const {
        return static_cast<int>(1LL * count * lane_index() / kSortCheckSampleCount);
    }
};

/// The tile in which an atom has half the margin on either side.
template <class Real>
__device__ __forceinline__ int get_tile_index(const Tiling& tiling, const std::array<Fraction<Real>, 3>& fraction) {
    int tile = 0;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
        const int half_cells = get_cell_index<Real>(fraction[a], 2 * tiling.grid[a]) - tiling.margin;
        const int cell = half_cells < 0 ? tiling.grid[a] - 1 : half_cells / 2;
        tile = tile * tiling.tiles[a] + static_cast<int>(__fdividef(cell + 0.5F, tiling.cells[a]));
    }
    return tile;
}

/// Returns whether the atoms must be sorted. A whole warp calls this, and all warps of a launch get the same result.
template <class Real>
__device__ __forceinline__ bool needs_sort(const MeshView<Real>& mesh, const AtomSource& source) {
    const SortState& state = *mesh.tiled.state;
    const Tiling& tiling = mesh.tiling;
    const SortState::Layout layout = state.layout;
    const bool outdated = (state.is_sort_required != 0) | (layout.atoms != source.count) |
                          (layout.ids != mesh.tiled.ids) | (layout.cells[0] != tiling.cells[0]) |
                          (layout.cells[1] != tiling.cells[1]) | (layout.cells[2] != tiling.cells[2]);
    const int sample_tile = state.sample_tiles[lane_index()];
    std::array<Fraction<Real>, 3> fraction[1];
    source.load_fractions<Real>({source.get_sample_index()}, fraction);
    const bool left_tile = is_out_of_tile_atom(Tile(tiling, sample_tile).encode_atom<Real>(tiling, fraction[0], 0));
    return (__popc(__ballot_sync(kAllLanes, left_tile)) > 1) | outdated;
}

/// Groups the atoms by tile, so that each block spreads and gathers in shared memory. Every block calls this.
///
/// It is a counting sort of `source.positions`: atomics on `tiled.counters` give each atom its rank in its tile, a
/// prefix sum gives `tiled.starts`, and a second pass scatters the atom indices. `tiled.atoms` is used as scratch.
///
/// Afterwards tile t has the atoms ids[starts[t]] to ids[starts[t + 1] - 1]. The order within a tile varies from run to
/// run, and affects no result.
template <class Real>
__device__ __noinline__ void sort_atoms(const MeshView<Real>& mesh, const AtomSource& source) {
    constexpr int kThreadAtoms = 4;
    const TiledAtoms<Real>& tiled = mesh.tiled;
    SortState& state = *tiled.state;
    auto* tile_and_rank = reinterpret_cast<int2*>(tiled.atoms);
    const int chunk_size = kThreadAtoms * static_cast<int>(blockDim.x);
    const unsigned chunks = ceil_div(source.count, chunk_size);

    const auto count = [&](int chunk) {
        const int first = chunk * chunk_size + static_cast<int>(threadIdx.x);
        int tile[kThreadAtoms];
        int rank[kThreadAtoms];
        unsigned peers[kThreadAtoms];
        int atom[kThreadAtoms];
        std::array<Fraction<Real>, 3> fraction[kThreadAtoms];
#pragma unroll
        for (int k = 0; k < kThreadAtoms; ++k)
            atom[k] = min(first + k * static_cast<int>(blockDim.x), source.count - 1);
        source.load_fractions<Real>(atom, fraction);  // A wrong tile only costs the out-of-tile path.
#pragma unroll
        for (int k = 0; k < kThreadAtoms; ++k) {
            tile[k] = first + k * static_cast<int>(blockDim.x) < source.count
                          ? get_tile_index<Real>(mesh.tiling, fraction[k])
                          : -1;
        }
        // One atomic serves all lanes with the same tile, which keeps a molecule's atoms adjacent.
#pragma unroll
        for (int k = 0; k < kThreadAtoms; ++k) {
            peers[k] = __match_any_sync(kAllLanes, tile[k]);
            const bool is_leader = tile[k] >= 0 && lane_index() == __ffs(peers[k]) - 1;
            rank[k] =
                is_leader ? atomicAdd(tiled.counters + std::size_t{kCounterStride} * tile[k], __popc(peers[k])) : 0;
        }
#pragma unroll
        for (int k = 0; k < kThreadAtoms; ++k) {
            rank[k] = __shfl_sync(kAllLanes, rank[k], __ffs(peers[k]) - 1) + __popc(peers[k] & lower_lane_mask());
            if (tile[k] >= 0) tile_and_rank[atom[k]] = {tile[k], rank[k]};
        }
    };
    for_each_chunk_grid_wide(chunks, state.chunks_claimed[0], state.chunks_done[0], count, [&] {
        scan_counters<kCounterStride>(mesh.tiling.tile_count(), tiled.counters, tiled.starts);
    });

    const auto scatter = [&](int chunk) {
        const int first = chunk * chunk_size + static_cast<int>(threadIdx.x);
        int slot[kThreadAtoms];
#pragma unroll
        for (int k = 0; k < kThreadAtoms; ++k) {
            const int2 entry = __ldcg(tile_and_rank + min(first + k * static_cast<int>(blockDim.x), source.count - 1));
            slot[k] = __ldcg(tiled.starts + entry.x) + entry.y;
        }
#pragma unroll
        for (int k = 0; k < kThreadAtoms; ++k) {
            const int atom = first + k * static_cast<int>(blockDim.x);
            if (atom < source.count) tiled.ids[slot[k]] = atom;
        }
        if (chunk == 0 && threadIdx.x < kSortCheckSampleCount) {
            state.new_sample_tiles[threadIdx.x] = __ldcg(tile_and_rank + source.get_sample_index()).x;
            if (threadIdx.x == 0) state.new_layout = {source.count, mesh.tiling.cells, tiled.ids};
        }
    };
    for_each_chunk_grid_wide(chunks, state.chunks_claimed[1], state.chunks_done[1], scatter, [] {});
}

/// One warp of the kernel after spreading calls this, to make the state ready for the next call.
__device__ inline void advance_sort_state(SortState& state) {
    const bool sorted = state.chunks_done[1] != 0;
    state.sample_tiles[lane_index()] = state.new_sample_tiles[lane_index()];
    __syncwarp();
    if (lane_index() != 0) return;
    // Sort again once the out-of-tile atoms have cost as much as a sort. Even one adds latency to a small step.
    constexpr unsigned kOutOfTileCost = 16;
    constexpr unsigned kLatency = 16384;
    const unsigned cost =
        state.out_of_tile_count == 0 ? 0 : kLatency + kOutOfTileCost * min(state.out_of_tile_count, 1U << 26);
    state.layout = state.new_layout;
    state.out_of_tile_cost = (sorted ? 0 : state.out_of_tile_cost) + cost;
    state.is_sort_required = state.out_of_tile_cost > state.new_layout.atoms + kLatency;
    state.sort_count += sorted ? 1 : 0;
    state.out_of_tile_count = 0;
    state.largest_charge = 0;
    state.chunks_claimed = state.chunks_done = {};
}

}  // namespace ewaldine::cuda
