// The kernels of fused_convolution.hpp. Data-independent setup runs before they await the previous kernel.
#include <cuda_pipeline_primitives.h>

#include <climits>

#include "cuda/fft/fft.cuh"
#include "cuda/fft/fused_convolution.hpp"
#include "cuda/mesh/sort.cuh"
#include "cuda/runtime/grid_sum.cuh"

namespace ewaldine::cuda {

namespace {

template <class T>
__device__ __forceinline__ T* copy_to_shared(void* target, const T* source, int count) {
#pragma unroll 1
    for (int k = threadIdx.x; k < count; k += blockDim.x) static_cast<T*>(target)[k] = source[k];
    return static_cast<T*>(target);
}

/// A block's array, roots of unity and FFT passes, in shared memory.
template <class Real>
struct BlockTransform {
    Complex<Real>* array;
    Complex<Real>* roots;
    const FftPass* passes;
    int count;

    __device__ __forceinline__ BlockTransform(const SharedTransform<Real>& plan, void* memory)
        : array(static_cast<Complex<Real>*>(memory)),
          roots(copy_to_shared(array + plan.array_size, plan.roots, plan.root_count)),
          count(plan.passes.count) {
        // Reading the passes from the kernel arguments would miss the constant cache once per pass.
        __shared__ FftPass list[kMaxFftPasses];
        passes = copy_to_shared(list, plan.passes.list.data(), count);
    }

    __device__ __forceinline__ void run(bool reversed, bool is_warmup) const {
        run_passes(passes, count, is_warmup ? kWarp : INT_MAX, reversed, roots, array);
    }
};

template <class Real>
struct PatchArguments {
    Patches<Real> patches;
    Grids<Real> grids;
    bool loads_charges;
    bool reversed;
    Real imaginary_sign;  ///< Of the output.
    /// One extra block reduces the lines' partial sums.
    const EnergySum* partials;
    int partial_count;
    EnergySum* total;
};

/// The part of the grid that one block transforms.
template <class Real>
struct Patch {
    const Patches<Real>& patches;
    int first;
    int rows;
    int columns;

    __device__ explicit Patch(const Patches<Real>& grid_patches) : patches(grid_patches) {
        const int row = blockIdx.x / grid_patches.per_row * grid_patches.rows;
        const int column = blockIdx.x % grid_patches.per_row * grid_patches.columns.value;
        first = row * grid_patches.grid_columns + column;
        rows = min(grid_patches.rows, grid_patches.grid_rows - row);
        columns = min(grid_patches.columns.value, grid_patches.grid_columns - column);
    }

    [[nodiscard]] __device__ int size() const { return max(rows, 1) * patches.columns.value; }

    /// Calls visit(index in shared memory, index in the grid), if the patch has this point.
    template <class Visit>
    __device__ __forceinline__ void visit_point(int index, const Visit& visit) const {
        const int row = patches.columns.quotient(index);
        const int column = index - row * patches.columns.value;
        if (row < rows && column < columns)
            visit(row * patches.row_stride + column, first + row * patches.grid_columns + column);
    }
};

/// Moves the patch's charge to the array. Several loads are in flight before the first store.
template <class Real>
__device__ __forceinline__ void load_patch_charges(const Patch<Real>& patch, double* charge_grid,
                                                   Complex<Real>* array) {
    constexpr int kBatch = 6;
    auto* words = reinterpret_cast<double2*>(charge_grid);
#pragma unroll 1
    for (int index = threadIdx.x; index < patch.size(); index += kBatch * blockDim.x) {
        double2 loaded[kBatch][kLimbs<Real>] = {};
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
            patch.visit_point(index + k * blockDim.x, [&](int, int global) {
#pragma unroll
                for (int word = 0; word < kLimbs<Real>; ++word)
                    loaded[k][word] = __ldcg(words + kLimbs<Real> * global + word);
            });
        }
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
            if (index + k * blockDim.x >= patch.size()) break;
            patch.visit_point(index + k * blockDim.x, [&](int local, int global) {
                if constexpr (kLimbs<Real> == 1) {
                    array[local] = {static_cast<Real>(loaded[k][0].x), static_cast<Real>(loaded[k][0].y)};
                } else {
                    array[local] = {loaded[k][0].x + loaded[k][0].y, loaded[k][1].x + loaded[k][1].y};
                }
#pragma unroll
                for (int word = 0; word < kLimbs<Real>; ++word) words[kLimbs<Real> * global + word] = {};
            });
        }
    }
}

template <class Real>
__global__ void __launch_bounds__(kMaxPatchThreads<Real>)
    transform_patches(const __grid_constant__ PatchArguments<Real> arguments) {
    const Patches<Real>& patches = arguments.patches;
    // Lets the next kernel warm its instruction cache. It is never the gather, which must not overlap spreading.
    if (arguments.loads_charges && patches.transform.warm_instruction_cache) trigger_next_kernel();
    // The extra block has no patch. It updates the sort state and reduces the sums, off the critical path.
    if (blockIdx.x == patches.launch_config.blocks) {
        await_previous_kernel();
        if (arguments.loads_charges && threadIdx.x < kWarp) advance_sort_state(*arguments.grids.state);
        if (arguments.total != nullptr) reduce_partials(arguments.partials, arguments.partial_count, arguments.total);
        return;
    }
    const BlockTransform<Real> transform(patches.transform, shared_memory());
    Patch<Real> patch(patches);
    const int rows = patch.rows;
    auto* grid = reinterpret_cast<Complex<Real>*>(arguments.grids.real);
#pragma unroll 1
    for (bool is_warmup = patches.transform.warm_instruction_cache;; is_warmup = false) {
        patch.rows = is_warmup ? 0 : rows;
        if (!is_warmup) await_previous_kernel();
        if (arguments.loads_charges) {
            load_patch_charges(patch, arguments.grids.charge, transform.array);
        } else {
#pragma unroll 1
            for (int index = threadIdx.x; index < patch.size(); index += blockDim.x) {
                patch.visit_point(index, [&](int local, int global) {
                    __pipeline_memcpy_async(transform.array + local, grid + global, sizeof(Complex<Real>));
                });
            }
            __pipeline_commit();
            __pipeline_wait_prior(0);
        }
        transform.run(arguments.reversed, is_warmup);
#pragma unroll 1
        for (int index = threadIdx.x; index < patch.size(); index += blockDim.x) {
            patch.visit_point(index, [&](int local, int global) {
                const Complex<Real> value = transform.array[local];
                grid[global] = {value.re, arguments.imaginary_sign * value.im};
            });
        }
        if (!is_warmup) break;
    }
}

template <class Real>
struct LineArguments {
    Lines<Real> lines;
    Grids<Real> grids;
    LatticeSource lattice;
    MeshKernel kernel;
    bool sums;
};

/// A mode and its mirror hold the spectra of the even and the odd points along z. Those give the real grid's modes at z
/// and at z + nz / 2, which are solved and packed again, conjugated for the reversed passes.
template <class Real>
__device__ __forceinline__ void solve_pair(const Grids<Real>& grids, const ReciprocalMetric<Real>& metric,
                                           const FourierPolynomials<Real>& split, const LinePair<Real>& pair,
                                           const LinePoint<Real>& point, Real weight, Complex<Real>& mode,
                                           Complex<Real>& mirror, EnergySum& sum) {
    const Complex<Real> even = Real{0.5} * (mode + conjugate(mirror));
    const Complex<Real> odd = pair.root * times_minus_i(Real{0.5} * (mode - conjugate(mirror)));
    const auto solve = [&](Complex<Real> charge, int half) {
        const Frequency<Real> z(pair.z + half * (grids.size[2] / 2), grids.size[2]);
        return solve_mode(charge, metric, split,
                          frequency_tensor<Real>({point.x, grids.size[0]}, {pair.y, grids.size[1]}, z),
                          point.window * pair.window[half], weight, sum);
    };
    const Complex<Real> low = solve(even + odd, 0);
    const Complex<Real> high = solve(even - odd, 1);
    const Complex<Real> rotated = times_minus_i(conjugate(pair.root) * (low - high));
    mode = conjugate(low + high - rotated);
    mirror = low + high + rotated;
}

template <class Real>
__global__ void __launch_bounds__(kMaxLineThreads<Real>)
    convolve_lines(const __grid_constant__ LineArguments<Real> arguments) {
    const Lines<Real>& lines = arguments.lines;
    const Grids<Real>& grids = arguments.grids;
    const int length = grids.size[0];
    const int width = lines.width;
    const int shift = __ffs(width) - 1;
    LinePoint<Real>* points = copy_to_shared(shared_memory(), lines.points, length);
    const BlockTransform<Real> transform(lines.transform, points + length);
    FourierPolynomials<Real> split = grids.split;
    split.coefficients = copy_to_shared(transform.roots + length, split.coefficients, grids.split_coefficients);
    __shared__ ReciprocalMetric<Real> metric;
    if (threadIdx.x == 0) metric = {load_lattice_early(arguments.lattice), arguments.kernel};

    // The array's rows hold the first lines of the block's pairs, and then their mirrors.
    const int lane = threadIdx.x & (width - 1);
    const int pair_index = blockIdx.x * width + lane;
    const bool active = pair_index < lines.pair_count;
    const LinePair<Real> pair = lines.pairs[active ? pair_index : 0];
    const bool second = (threadIdx.x & width) != 0;
    const bool is_self_mirror = pair.columns[0] == pair.columns[1];
    const int plane = grids.size[1] * (grids.size[2] / 2);
    Complex<Real>* line = reinterpret_cast<Complex<Real>*>(grids.real) + (second ? pair.columns[1] : pair.columns[0]);
    const auto for_each_point = [&](const auto& visit) {
#pragma unroll 1
        for (int index = threadIdx.x; index < 2 * width * length; index += blockDim.x) {
            visit(transform.array + index, line + (index >> (shift + 1)) * plane);
        }
    };
    // Phase 0 is the warm-up, phase 1 the forward transform and the solve, and phase 2 the inverse transform.
#pragma unroll 1
    for (int phase = lines.transform.warm_instruction_cache ? 0 : 1;; ++phase) {
        if (phase == 1) {
            await_previous_kernel();
            if (active) {
                for_each_point([](Complex<Real>* local, const Complex<Real>* global) {
                    __pipeline_memcpy_async(local, global, sizeof *local);
                });
            }
            __pipeline_commit();
            __pipeline_wait_prior(0);
        }
        transform.run(phase == 2, phase == 0);
        if (phase == 2) break;
        EnergySum sum;
        const Real weight = !arguments.sums ? 0 : is_self_mirror ? Real{0.5} : 1;
#pragma unroll 1
        for (int point_index = threadIdx.x >> shift; active && point_index < (phase == 0 ? 1 : length);
             point_index += blockDim.x >> shift) {
            const LinePoint<Real> point = points[point_index];
            solve_pair(grids, metric, split, pair, point, weight, transform.array[2 * width * point_index + lane],
                       transform.array[2 * width * point.mirror + width + lane], sum);
        }
        if (phase == 0) __syncthreads();
        if (phase == 1 && arguments.sums) store_partial(lines.partials, sum);
    }
    if (active && !(is_self_mirror && second)) {
        for_each_point([](const Complex<Real>* local, Complex<Real>* global) { *global = *local; });
    }
}

template <class Real>
void launch_patches(const Context& context, const PatchArguments<Real>& arguments) {
    LaunchConfig launch_config = arguments.patches.launch_config;
    launch_config.blocks += arguments.loads_charges || arguments.total != nullptr ? 1 : 0;
    if (launch_config.blocks > 0) launch(context, transform_patches<Real>, launch_config, arguments);
}

}  // namespace

template <class Real>
void transform_forward(const ConvolveCall& call, const Grids<Real>& grids, const Patches<Real>& patches, bool first) {
    launch_patches<Real>(call.context, {patches, grids, first, false, 1, nullptr, 0, nullptr});
}

template <class Real>
void solve_lines(const ConvolveCall& call, const Grids<Real>& grids, const Lines<Real>& lines) {
    launch(call.context, convolve_lines<Real>, lines.launch_config,
           LineArguments<Real>{lines, grids, call.args.lattice, call.args.kernel, call.args.sums != nullptr});
}

template <class Real>
void transform_inverse(const ConvolveCall& call, const Grids<Real>& grids, const Patches<Real>& patches,
                       const Lines<Real>& lines, bool last) {
    PatchArguments<Real> arguments{patches,
                                   grids,
                                   false,
                                   true,
                                   last ? Real{-1} : Real{1},
                                   lines.partials,
                                   lines.launch_config.blocks,
                                   last ? get_mesh_sum(call) : nullptr};
    if (!call.args.needs_potential) arguments.patches.launch_config.blocks = 0;
    launch_patches(call.context, arguments);
}

#define EWALDINE_INSTANTIATE(Real)                                                                                     \
    template void transform_forward(const ConvolveCall&, const Grids<Real>&, const Patches<Real>&, bool);              \
    template void solve_lines(const ConvolveCall&, const Grids<Real>&, const Lines<Real>&);                            \
    template void transform_inverse(const ConvolveCall&, const Grids<Real>&, const Patches<Real>&, const Lines<Real>&, \
                                    bool)
EWALDINE_INSTANTIATE(float);
EWALDINE_INSTANTIATE(double);
#undef EWALDINE_INSTANTIATE

}  // namespace ewaldine::cuda
