#include "cuda/mesh/tiling.hpp"

#include <algorithm>
#include <limits>

#include "cuda/mesh/mesh_call.hpp"

namespace ewaldine::cuda {

namespace {

constexpr int kBanks = 32;

/// The maximum number of cells whose first points share a bank of shared memory.
int get_max_bank_load(const Tiling& tiling) {
    std::array<int, kBanks> load{};
    for (int x = 0; x < tiling.cells[0]; ++x) {
        for (int y = 0; y < tiling.cells[1]; ++y) {
            for (int z = 0; z < tiling.cells[2]; ++z)
                ++load[(x * tiling.plane_stride + y * tiling.span[2] + z) % kBanks];
        }
    }
    return std::ranges::max(load);
}

/// Pads the planes so that the atoms spread evenly over the banks.
void balance_banks(Tiling& tiling) {
    Tiling candidate = tiling;
    for (int padding = 1; padding < 8; ++padding) {
        ++candidate.plane_stride;
        if (get_max_bank_load(candidate) < get_max_bank_load(tiling)) tiling = candidate;
    }
}

void set_cells(Tiling& tiling, int axis, int cells) {
    tiling.tiles[axis] = ceil_div(tiling.grid[axis], cells);
    tiling.cells[axis] = ceil_div(tiling.grid[axis], tiling.tiles[axis]);
    tiling.span[axis] = tiling.cells[axis] + tiling.margin + tiling.order - 1;
    tiling.plane_stride = tiling.span[1] * tiling.span[2];
}

/// Estimates the cycles of spreading and gathering, as fitted to benchmarks. Large tiles have less halo and fill the
/// banks more evenly. Small ones balance the load better, and give a higher occupancy to hide latency.
template <class Real>
double estimate_cycles(const Context& context, const Tiling& tiling, int atoms) {
    // Add the padding, the gather's atom indices and static shared memory.
    const auto bytes =
        static_cast<int>(tiling.shared_bytes<Real>() + 8 * tiling.span[0] * sizeof(Real)) + 4 * tiling.batch + 2048;
    if (bytes > context.shared_per_block) return std::numeric_limits<double>::infinity();
    const double in_full_tile =
        1.0 * atoms * tiling.cells[0] * tiling.cells[1] * tiling.cells[2] / tiling.grid_points();
    const double batches = std::ceil((in_full_tile + 1.5 * std::sqrt(in_full_tile)) / tiling.batch);
    const double tiles_per_multiprocessor = 1.0 * tiling.tile_count() / context.multiprocessors;
    const double serial_tiles =
        tiles_per_multiprocessor < 4 ? std::ceil(tiles_per_multiprocessor) : tiles_per_multiprocessor + 1;
    // Edge tiles are lighter, which helps once each multiprocessor has several.
    const double in_tile = serial_tiles < 3 ? in_full_tile : (in_full_tile + 1.0 * atoms / tiling.tile_count()) / 2;
    const double rounds = in_tile / 32 + batches * (1 + 0.2 * std::sqrt(in_tile / batches));
    const double row_cost = 1.0 + 4.0 / tiling.span[2];
    const double tile =
        kLimbs<Real> * (rounds * (2.4 * cube(tiling.order) + 100) + 0.7 * row_cost * tiling.shared_points()) +
        1200 * batches;
    const double resident = std::min({serial_tiles, 1.0 * get_max_resident_threads<Real>(tiling.order) / tiling.threads,
                                      std::floor(1.0 * context.shared_per_multiprocessor / bytes)});
    // Blocks with several batches run in lockstep, and stall on memory at the same time.
    return (batches > 1 ? 1.25 : 1) * serial_tiles * tile * (1 + 0.8 / std::max(resident, 1.0));
}

}  // namespace

template <class Real>
Tiling choose_tiling(const Context& context, const Int3& grid, int order, int atoms) {
    constexpr int kMaxTileCells = 32;
    Tiling candidate{.grid = grid,
                     .cells = {},
                     .tiles = {},
                     .span = {},
                     .margin = 1,
                     .order = order,
                     .plane_stride = 0,
                     .threads = 256,
                     .gather_threads = 256,
                     .batch = 256 * kAtomsPerThread<Real>};
    Tiling best = candidate;
    double min_cost = std::numeric_limits<double>::infinity();
    for (int x = kMaxTileCells; x > 0; x = candidate.cells[0] - 1) {
        set_cells(candidate, 0, x);
        for (int y = kMaxTileCells; y > 0; y = candidate.cells[1] - 1) {
            set_cells(candidate, 1, y);
            for (int z = kMaxTileCells; z > 0; z = candidate.cells[2] - 1) {
                set_cells(candidate, 2, z);
                const double cost = estimate_cycles<Real>(context, candidate, atoms);
                if (cost < min_cost) best = candidate;
                min_cost = std::min(min_cost, cost);
            }
        }
    }
    if (!std::isfinite(min_cost)) {
        fail(ErrorCode::LimitExceeded, "window.order = ", order, " is too large: no tile fits in this GPU's ",
             context.shared_per_block, " bytes of shared memory per block");
    }
    balance_banks(best);
    // Gathering starts while the convolution still occupies some multiprocessors. This block size limits the blocks per
    // multiprocessor, so that they do not concentrate on the idle ones.
    const int tiles_per_multiprocessor = ceil_div(best.tile_count(), context.multiprocessors);
    const int warps = get_max_resident_threads<Real>(order) / 32;
    best.gather_threads =
        std::max(best.threads, 32 * (tiles_per_multiprocessor == 1 ? warps / 2 + 1 : warps / tiles_per_multiprocessor));
    return best;
}

template Tiling choose_tiling<float>(const Context&, const Int3&, int, int);
template Tiling choose_tiling<double>(const Context&, const Int3&, int, int);

}  // namespace ewaldine::cuda
