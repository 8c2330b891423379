// The CUDA kernels of a batch. A block processes a chunk of one system, with several threads per atom or line.
#pragma once

#include <cub/block/block_scan.cuh>

#include "backend/batch/lines.hpp"
#include "backend/batch/outputs.hpp"
#include "backend/batch/pairs.hpp"
#include "cuda/runtime/launch.cuh"

namespace ewaldine::cuda {

inline constexpr int kBatchThreads = 256;

template <class Real, int kCount>
struct ThreadLanes {
    using Scalar = Real;
    using Pack = Real;
    static constexpr int kWidth = kCount;

    __device__ static int get_lane_id() { return static_cast<int>(threadIdx.x % kWidth); }
    __device__ static unsigned get_lane_mask() { return ((1U << kWidth) - 1) << (lane_index() - get_lane_id()); }
    __device__ static bool is_first() { return get_lane_id() == 0; }
    __device__ static Real get_indices() { return static_cast<Real>(get_lane_id()); }
    __device__ static Real load(const double* source, double origin = 0) {
        return static_cast<Real>(source[get_lane_id()] - origin);
    }
    __device__ static Real select_if_less(Real a, Real b, Real x, Real y) { return a < b ? x : y; }
    __device__ static Real compute_rsqrt(Real x) { return rsqrt(x); }
    __device__ static Real at(Real value, int source) { return __shfl_sync(get_lane_mask(), value, source, kWidth); }
    __device__ static Real sum(Real value) {
#pragma unroll
        for (int distance = kWidth / 2; distance > 0; distance /= 2)
            value += __shfl_xor_sync(get_lane_mask(), value, distance);
        return value;
    }

    template <class Packs>
    struct Queue {
        __device__ void push(Real key, const Packs& packs, const auto& add) {
            if (key < 1) add(packs);
        }
        __device__ void drain(const auto& /*add*/) {}
    };
};

template <class W, class Stage>
__global__ void run_atom_stage(const __grid_constant__ W workspace, const Stage stage) {
    await_previous_kernel();
    if (thread_index() < workspace.args.atoms) stage(workspace, thread_index());
}

/// Plans each system and scans the extents. Launch it with one block.
template <class W>
__global__ void __launch_bounds__(kBatchThreads) plan_systems(const __grid_constant__ W workspace) {
    using Scan = cub::BlockScan<batch::Extents, kBatchThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Scan::TempStorage storage;  // NOLINT(readability-redundant-typename): nvcc needs it.
    await_previous_kernel();
    batch::Extents prefix{};
    for (int first = 0; first <= workspace.args.systems; first += kBatchThreads) {
        const int index = first + static_cast<int>(threadIdx.x);
        batch::Extents start{};
        batch::Extents block_total{};
        Scan(storage).ExclusiveScan(
            index < workspace.args.systems ? batch::plan_system(workspace, index) : batch::Extents{}, start,
            batch::Extents{}, ::cuda::std::plus<>(), block_total);
        if (index <= workspace.args.systems) workspace.starts[index] = prefix + start;
        prefix = prefix + block_total;
        __syncthreads();
    }
}

template <class Wide>
inline constexpr int kTotalParts = sizeof(batch::Totals<Wide>) / sizeof(double);

/// Calls stage(workspace, system, item) in each group of lanes. If the stage returns Totals in its first lane, stores
/// their sum for each chunk.
template <class W, class Stage>
__global__ void __launch_bounds__(batch::kChunkSize* Stage::kLanes)
    run_chunk_stage(const __grid_constant__ W workspace, const Stage stage) {
    using Totals = batch::Totals<typename W::Wide>;
    await_previous_kernel();
    if (workspace.has_input_error()) return;
    const int group = static_cast<int>(threadIdx.x / Stage::kLanes);
    for (int chunk = blockIdx.x; chunk < workspace.get_total(Stage::kChunks); chunk += gridDim.x) {
        const int system = workspace.find_system(Stage::kChunks, chunk);
        const auto [begin, end] = workspace.get_chunk_range(Stage::kChunks, system, chunk);
        if constexpr (std::is_void_v<decltype(stage(workspace, 0, 0))>) {
            if (begin + group < end) stage(workspace, system, begin + group);
        } else {
            __shared__ Totals partials[batch::kChunkSize];
            const Totals partial = begin + group < end ? stage(workspace, system, begin + group) : Totals{};
            if (threadIdx.x % Stage::kLanes == 0) partials[group] = partial;
            __syncthreads();
            if (threadIdx.x < kTotalParts<typename W::Wide>) {
                double sum = 0;
                for (const Totals& item_totals : partials)
                    sum += reinterpret_cast<const double*>(&item_totals)[threadIdx.x];
                Totals* totals = Stage::kChunks == batch::kAtomChunks ? workspace.atom_totals : workspace.line_totals;
                reinterpret_cast<double*>(totals + chunk)[threadIdx.x] = sum;
            }
            __syncthreads();
        }
    }
}

template <batch::Extent kExtent, int kCount>
struct ChunkStage {
    static constexpr batch::Extent kChunks = kExtent;
    static constexpr int kLanes = kCount;
};

template <class Real>
struct SumPairs : ChunkStage<batch::kAtomChunks, 4> {
    template <class W>
    __device__ void operator()(const W& workspace, int system, int atom) const {
        batch::sum_pairs<ThreadLanes<Real, kLanes>>(workspace, system, atom);
    }
};

/// Accumulates in fixed point, so that the sums do not depend on the order of the atomics.
template <int kWidth>
struct Spread : ChunkStage<batch::kAtomChunks, kWidth> {
    template <class W>
    __device__ void operator()(const W& workspace, int system, int atom) const {
        using Lanes = ThreadLanes<double, kWidth>;
        const double scale = power_of_two(batch::get_fraction_bits(workspace.systems[system]));
        batch::spread_atom<Lanes>(workspace, system, atom, 0, kMaxBatchAxis, [&](int point, const auto& value) {
            for (int k = 0; k < W::kParts && Lanes::get_lane_id() < workspace.params.order; ++k) {
                atomicAdd(reinterpret_cast<unsigned long long*>(workspace.sums[k] + point + Lanes::get_lane_id()),
                          llrint(scale * (k == 0 ? value_of(value) : tangent_of(value))));
            }
        });
    }
};

struct SolveLine : ChunkStage<batch::kLineChunks, 4> {
    template <class W>
    __device__ auto operator()(const W& workspace, int system, int line) const {
        using Lanes = ThreadLanes<double, kLanes>;
        auto totals = batch::LineSolver<W>(workspace, system)(line, Lanes::get_lane_id(), kLanes);
        totals.energy = batch::reduce_lanes<Lanes>(totals.energy);
#pragma unroll
        for (int c = 0; c < 6; ++c) totals.virial[c] = batch::reduce_lanes<Lanes>(totals.virial[c]);
        return totals;
    }
};

template <int kWidth>
struct FinishAtoms : ChunkStage<batch::kAtomChunks, kWidth> {
    template <class W>
    __device__ auto operator()(const W& workspace, int system, int atom) const {
        return batch::finish_atom<ThreadLanes<double, kWidth>>(workspace, system, atom);
    }
};

/// Marks an output as invalid after an input error.
__device__ inline void fill_with_nan(const View& view, int components) {
    for (std::size_t k = thread_index(); view.data != nullptr && k < view.count * components; k += thread_count())
        store(view, k / components, k % components, NAN, false);
}

/// Reduces the chunk totals and writes the per-system outputs. Launch it with one block per system.
template <class W>
__global__ void __launch_bounds__(kBatchThreads) finish_systems(const __grid_constant__ W workspace) {
    using Totals = batch::Totals<typename W::Wide>;
    constexpr int kParts = kTotalParts<typename W::Wide>;
    constexpr int kSlices = kBatchThreads / kParts;
    __shared__ Totals slices[2][kSlices];
    await_previous_kernel();
    if (workspace.get_error() != kNoError) {
        const BatchOutputs& outputs = workspace.args.outputs;
        fill_with_nan(outputs.energies, 1);
        fill_with_nan(outputs.forces, 3);
        fill_with_nan(outputs.potentials, 1);
        fill_with_nan(outputs.virials, 9);
        return fill_with_nan(outputs.cell_gradients, 9);
    }
    const int index = blockIdx.x;
    const int part = threadIdx.x % kParts;
    const int slice = threadIdx.x / kParts;
    const auto at = [&](Totals& totals) -> double& { return reinterpret_cast<double*>(&totals)[part]; };
    for (int k = 0; k < 2; ++k) {
        const batch::Extent chunks = k == 0 ? batch::kAtomChunks : batch::kLineChunks;
        double sum = 0;
#pragma unroll 8
        for (int chunk = workspace.get_start(index, chunks) + slice, end = workspace.get_start(index + 1, chunks);
             chunk < end; chunk += kSlices)
            sum += at((k == 0 ? workspace.atom_totals : workspace.line_totals)[chunk]);
        at(slices[k][slice]) = sum;
    }
    __syncthreads();
    for (int other = 1; slice < 2 && other < kSlices; ++other) at(slices[slice][0]) += at(slices[slice][other]);
    __syncthreads();
    if (threadIdx.x == 0) batch::finish_system(workspace, index, slices[0][0], slices[1][0]);
}

}  // namespace ewaldine::cuda
