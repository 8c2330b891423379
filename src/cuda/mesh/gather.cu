// Gathering. A block copies its tile of the potential to shared memory, and interpolates one atom in each lane.
#include <cuda_pipeline_primitives.h>

#include "cuda/mesh/tile.cuh"

namespace ewaldine::cuda {

namespace {

/// The potential's gradient along the grid's three axes, and its value.
template <class Real>
struct alignas(16) Interpolated {
    Real x, y, z, value;
};

template <class Real>
struct GatherArguments {
    MeshView<Real> mesh;
    const Real* grid;
    LatticeSource lattice;
    double coulomb_constant;
    StridedArray<char, 3> forces;
    StridedArray<char, 1> potentials;
    bool accumulate;
    KernelStatusRef status_ref;
};

template <class Real, int kOrder>
struct WindowAndSlope {
    HalfWindow<Real, kOrder> weight;
    HalfWindow<Real, kOrder> slope;

    __device__ __forceinline__ void evaluate(Real t, Real (&weights)[kOrder], Real (&slopes)[kOrder]) const {
        weight.evaluate(t, weights);
        slope.template evaluate<true>(t, slopes);
    }
};

template <class Real, int kOrder>
__device__ __forceinline__ Interpolated<Real> gather_atom(const Tiling& tiling,
                                                          const WindowAndSlope<Real, kOrder>& window,
                                                          const TileAtom<Real>& atom, const Real* tile_points) {
    [[maybe_unused]] constexpr int kRowsUnrolled = get_row_unroll_factor(kOrder);
    const Real* first = tile_points + get_first_point(atom);
    Real x[kOrder], dx[kOrder];
    Real y[kOrder], dy[kOrder];
    Real z[kOrder], dz[kOrder];
    window.evaluate(to_real<Real>(atom.words[0]), x, dx);
    window.evaluate(to_real<Real>(atom.words[1]), y, dy);
    window.evaluate(to_real<Real>(atom.words[2]), z, dz);
    Interpolated<Real> sum{};
#pragma unroll 1
    for (int i = 0; i < kOrder; ++i, first += tiling.plane_stride, shift_down(x), shift_down(dx)) {
        Interpolated<Real> plane{};
#pragma unroll kRowsUnrolled
        for (int j = 0; j < kOrder; ++j) {
            const Real* points = first + j * tiling.span[2];
            Real row = z[0] * points[0];
            Real row_slope = dz[0] * points[0];
#pragma unroll
            for (int k = 1; k < kOrder; ++k) {
                row += z[k] * points[k];
                row_slope += dz[k] * points[k];
            }
            plane.value += y[j] * row;
            plane.y += dy[j] * row;
            plane.z += y[j] * row_slope;
        }
        sum.value += x[0] * plane.value;
        sum.x += dx[0] * plane.value;
        sum.y += x[0] * plane.y;
        sum.z += x[0] * plane.z;
    }
    return sum;
}

template <class Real, int kOrder>
__device__ __forceinline__ Interpolated<Real> gather_out_of_tile(const GatherArguments<Real>& arguments,
                                                                 const WindowAndSlope<Real, kOrder>& window,
                                                                 const TileAtom<Real>& atom) {
    const OutOfTileAtom<Real, kOrder> stencil(arguments.mesh.tiling.grid, atom);
    const auto weights = stencil.evaluate(window.weight);
    const auto slopes = stencil.template evaluate<true>(window.slope);
    Interpolated<Real> sum{};
    stencil.for_each_point([&](bool is_point, int index, const auto& select_weights) {
        const Real potential = is_point ? arguments.grid[index] : 0;
        const auto [x, y, z] = select_weights(weights);
        const auto [dx, dy, dz] = select_weights(slopes);
        sum.value += potential * x * y * z;
        sum.x += potential * dx * y * z;
        sum.y += potential * x * dy * z;
        sum.z += potential * x * y * dz;
    });
    return {warp_sum(sum.x), warp_sum(sum.y), warp_sum(sum.z), warp_sum(sum.value)};
}

/// The block writes value(slot) for each atom of a batch, one component of `array` per lane. The lanes of one atom, and
/// of one molecule, are adjacent, so their writes coalesce.
template <int kComponents, class Value>
__device__ __forceinline__ void write_batch(const StridedArray<char, kComponents>& array, bool accumulate,
                                            const int* ids, int count, const Value& value) {
    constexpr int kAtoms = kWarp / kComponents;
    if (array.first[0] == nullptr || lane_index() >= kAtoms * kComponents) return;
    char* first = array.first[lane_index() % kComponents];
    const auto write = [&]<class Target>(Target, const auto& store_value) {
#pragma unroll 1
        for (int slot = warp_index() * kAtoms + lane_index() / kComponents; slot < count;
             slot += warp_count() * kAtoms) {
            store_value(reinterpret_cast<Target*>(first + 1LL * ids[slot] * array.stride),
                        static_cast<Target>(value(slot)));
        }
    };
    const auto add = [](auto* target, auto term) { reduce_add_global(target, term); };
    const auto set = [](auto* target, auto term) { __stwb(target, term); };
    if (array.single) {
        accumulate ? write(float{}, add) : write(float{}, set);
    } else {
        accumulate ? write(double{}, add) : write(double{}, set);
    }
}

template <class Real, int kOrder>
__global__ void __launch_bounds__(get_max_resident_threads<Real>(kOrder), 1)
    gather_tiles(const __grid_constant__ GatherArguments<Real> arguments,
                 const __grid_constant__ WindowAndSlope<Real, kOrder> window) {
    constexpr int kThreadAtoms = kAtomsPerThread<Real>;
    const MeshView<Real>& mesh = arguments.mesh;
    const Tiling& tiling = mesh.tiling;
    const SharedTile<Real, Real> shared(tiling);
    int* ids = reinterpret_cast<int*>(shared.table + tiling.get_schedule_size());
    // Each result overwrites its atom in shared memory.
    auto* results = reinterpret_cast<Interpolated<Real>*>(shared.atoms);
    static_assert(sizeof(Interpolated<Real>) == sizeof(TileAtom<Real>));
    __shared__ BankScheduler::Counters counters;
    __shared__ GatherScale<Real> scale;

    // Spreading completed before the previous kernel triggered this one, so the first batch is scheduled before
    // await_previous_kernel.
    const int begin = load_coherent(mesh.tiled.starts + blockIdx.x);
    const int end = load_coherent(mesh.tiled.starts + blockIdx.x + 1);
    const Tile tile(tiling, blockIdx.x);
    if (begin == end) return await_previous_kernel();

    for (int first = begin; first < end; first += tiling.batch) {
        BankScheduler::clear(counters);
        __syncthreads();
        const int count = min(tiling.batch, end - first);
        const BankScheduler scheduler(tiling, counters, shared.table, count);
        TileAtom<Real> loaded_atoms[kThreadAtoms];
        int loaded_ids[kThreadAtoms];
#pragma unroll
        for (int k = 0; k < kThreadAtoms; ++k) {
            const int slot = threadIdx.x + k * blockDim.x;
            loaded_atoms[k] = load_coherent(mesh.tiled.atoms + first + min(slot, count - 1));
            loaded_ids[k] = load_coherent(mesh.tiled.ids + first + min(slot, count - 1));
        }
        if (first == begin && threadIdx.x == blockDim.x - 1) {
            scale = {load_lattice_early(arguments.lattice), tiling.grid,
                     arguments.coulomb_constant * get_validity_factor(arguments.status_ref)};
        }
#pragma unroll
        for (int k = 0; k < kThreadAtoms; ++k) {
            const int slot = threadIdx.x + k * blockDim.x;
            if (slot >= count) break;
            shared.atoms[slot] = loaded_atoms[k];
            ids[slot] = loaded_ids[k];
            scheduler.add(slot, loaded_atoms[k]);
        }
        if (first == begin) {
            await_previous_kernel();
            tile.for_each_point(tiling, [&](bool is_point, int local, unsigned global) {
                if (is_point) __pipeline_memcpy_async(shared.points + local, arguments.grid + global, sizeof(Real));
            });
        }
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncthreads();

        const auto store_result = [&](int slot, Real charge, const Interpolated<Real>& sum) {
            results[slot] = {charge * sum.x, charge * sum.y, charge * sum.z, sum.value};
        };
        scheduler.for_each_in_tile([&](int slot) {
            const TileAtom<Real> atom = shared.atoms[slot];
            store_result(slot, atom.charge, gather_atom(tiling, window, atom, shared.points));
        });
        scheduler.for_each_out_of_tile([&](int slot) {
            const TileAtom<Real> atom = shared.atoms[slot];
            const Interpolated<Real> sum = gather_out_of_tile(arguments, window, atom);
            __syncwarp();
            if (lane_index() == 0) store_result(slot, atom.charge, sum);
        });
        __syncthreads();

        const int c = lane_index() % 3;
        const Real to_force[3] = {scale.to_field[0][c], scale.to_field[1][c], scale.to_field[2][c]};
        write_batch(arguments.forces, arguments.accumulate, ids, count, [&](int slot) {
            const Interpolated<Real> sum = results[slot];
            return sum.x * to_force[0] + sum.y * to_force[1] + sum.z * to_force[2];
        });
        write_batch(arguments.potentials, arguments.accumulate, ids, count,
                    [&](int slot) { return scale.to_potential * results[slot].value; });
    }
}

/// Each lane loads one probe, and the warp then interpolates them one at a time on the out-of-tile path.
template <class Real, int kOrder>
__global__ void gather_probes(const __grid_constant__ GatherArguments<Real> arguments,
                              const __grid_constant__ WindowAndSlope<Real, kOrder> window, const ConstView positions,
                              const Outputs outputs) {
    await_previous_kernel();
    const int count = static_cast<int>(positions.count);
    const Lattice lattice = arguments.lattice.get();
    TileAtom<Real> lane_probe{};
    to_fraction<Real>(lattice.reciprocal, load_vector(positions, min(thread_index(), count - 1)), lane_probe.words);
    Interpolated<Real> sum{};
#pragma unroll 1
    for (int lane = 0; lane < min(kWarp, count - thread_index() + lane_index()); ++lane) {
        TileAtom<Real> probe{};
#pragma unroll
        for (int a = 0; a < 3; ++a) probe.words[a] = __shfl_sync(kAllLanes, lane_probe.words[a], lane);
        const Interpolated<Real> result = gather_out_of_tile(arguments, window, probe);
        if (lane == lane_index()) sum = result;
    }
    if (thread_index() >= count) return;
    const GatherScale<Real> scale(lattice, arguments.mesh.tiling.grid,
                                  arguments.coulomb_constant * get_validity_factor(arguments.status_ref));
    std::array<Real, 3> field;
#pragma unroll
    for (int c = 0; c < 3; ++c)
        field[c] = sum.x * scale.to_field[0][c] + sum.y * scale.to_field[1][c] + sum.z * scale.to_field[2][c];
    outputs.write(thread_index(), field, scale.to_potential * sum.value);
}

/// Calls launcher(order, arguments, window).
template <class Real, class Launcher>
void with_arguments(const GatherCall& call, const MeshView<Real>& mesh, const WindowTable& window,
                    const Real* potential_grid, const Launcher& launcher) {
    const Outputs& outputs = call.args.outputs;
    const GatherArguments<Real> arguments{mesh,
                                          potential_grid,
                                          call.args.lattice,
                                          call.args.coulomb_constant,
                                          StridedArray<char, 3>(outputs.forces),
                                          StridedArray<char, 1>(outputs.potentials),
                                          outputs.accumulate,
                                          call.status_ref};
    const WindowPolynomials<Real>& table = window.polynomials<Real>();
    dispatch_order(window.order(), [&](auto order) {
        using Half = HalfWindow<Real, order>;
        launcher(order, arguments, WindowAndSlope<Real, order>{Half(table.weight), Half(table.slope)});
    });
}

}  // namespace

template <class Real>
void gather(const GatherCall& call, const MeshView<Real>& mesh, const WindowTable& window, const Real* potential_grid) {
    const Tiling& tiling = mesh.tiling;
    const LaunchConfig launch_config{tiling.tile_count(), tiling.gather_threads,
                                     tiling.shared_bytes<Real>() + tiling.batch * sizeof(int)};
    with_arguments(call, mesh, window, potential_grid, [&](auto order, const auto& arguments, const auto& polynomials) {
        launch(call.context, gather_tiles<Real, order>, launch_config, arguments, polynomials);
    });
}

template <class Real>
void gather_at_probes(const GatherCall& call, const ConstView& positions, const MeshView<Real>& mesh,
                      const WindowTable& window, const Real* potential_grid) {
    constexpr int kThreads = 128;
    with_arguments(call, mesh, window, potential_grid, [&](auto order, const auto& arguments, const auto& polynomials) {
        launch(call.context, gather_probes<Real, order>,
               {ceil_div(static_cast<int>(positions.count), kThreads), kThreads}, arguments, polynomials, positions,
               call.args.outputs);
    });
}

#define EWALDINE_INSTANTIATE(Real)                                                                                 \
    template void gather(const GatherCall&, const MeshView<Real>&, const WindowTable&, const Real*);               \
    template void gather_at_probes(const GatherCall&, const ConstView&, const MeshView<Real>&, const WindowTable&, \
                                   const Real*)
EWALDINE_INSTANTIATE(float);
EWALDINE_INSTANTIATE(double);
#undef EWALDINE_INSTANTIATE

}  // namespace ewaldine::cuda
