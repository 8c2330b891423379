// FFTs whose sizes are known only on the device. Each block plans its passes, and applies them to tiles of lines.
#pragma once

#include "cuda/batch/batch_kernels.cuh"
#include "cuda/fft/fft.cuh"

namespace ewaldine::cuda {

inline constexpr int kTransformBlocks = 3;  ///< Resident blocks per multiprocessor.
inline constexpr int kBatchRadix = 8;       ///< Larger butterflies need too many registers for that occupancy.
inline constexpr int kPointsPerThread = batch::kTilePoints / kBatchThreads;

/// The largest radix that has a butterfly, or else a prime.
__device__ __forceinline__ int get_next_radix(int span) {
#pragma unroll
    for (int radix = kBatchRadix; radix > 1; --radix) {
        if (span % radix == 0) return radix;
    }
    return get_first_factor(span);
}

/// A tile, as [point][line], and the plan for its number of points.
struct TileMemory {
    Complex<double> values[batch::kTilePoints];
    Complex<double> roots[kMaxBatchAxis];
    FftPass passes[kMaxFftPasses];
    short output_offsets[kMaxBatchAxis];  ///< The offset in `values` of each mode of the first line.
    int pass_count;

    /// The stride between a line's points. An odd pitch avoids bank conflicts.
    static __device__ int get_pitch(int points) {
        const int lines = batch::get_lines_per_tile(points);
        return (lines | 1) * points <= batch::kTilePoints ? lines | 1 : lines;
    }

    __device__ void plan(int points) {
        int count = 0;
        for (int span = points; span > 1; ++count) {
            const int radix = get_next_radix(span);
            if (static_cast<int>(threadIdx.x) == count)
                passes[count] = make_pass(points, span, radix, batch::get_lines_per_tile(points), 1, get_pitch(points));
            span /= radix;
        }
        if (threadIdx.x == 0) pass_count = count;
        __syncthreads();
        for (int k = threadIdx.x; k < points; k += blockDim.x) {
            sincospi(-2.0 * (2 * k > points ? k - points : k) / points, &roots[k].im, &roots[k].re);
            const int output_index = reverse_digits(k, count, [&](int pass) { return passes[pass].radix; });
            output_offsets[k] = static_cast<short>(output_index * get_pitch(points));
        }
    }

    /// Runs all passes, with a barrier before and after. Every thread of the block must call it.
    __device__ void run() {
        __syncthreads();
#pragma unroll 1
        for (int k = 0; k < pass_count; ++k) {
            const FftPass pass = passes[k];
            pass.radix <= kBatchRadix ? dispatch_pass<2, kBatchRadix>(pass, false, roots, values)
                                      : run_prime(passes[k]);
            __syncthreads();
        }
    }

private:
    /// A direct DFT for a radix without a butterfly, so that any explicit grid size works.
    __device__ __noinline__ void run_prime(const FftPass& pass) {
        const int gap = pass.gap.value;
        const int span = gap * pass.radix;
        const int points = span * pass.root_step;
        Complex<double> sums[kPointsPerThread];
        const auto for_each = [&](const auto& visit) {
#pragma unroll 1
            for (int e = threadIdx.x, k = 0; e < points * pass.lines.value; e += kBatchThreads, ++k)
                visit(sums[k], values + e % pass.lines.value, e / pass.lines.value);
        };
        for_each([&](Complex<double>& sum, const Complex<double>* line, int point) {
            const int mode = point % span / gap;
            sum = {};
            for (int input_index = point % gap; input_index < span; input_index += gap) {
                sum = sum + line[(point - point % span + input_index) * pass.point_stride] *
                                roots[mode * input_index % span * pass.root_step];
            }
        });
        __syncthreads();
        for_each([&](const Complex<double>& sum, Complex<double>* line, int point) {
            line[point * pass.point_stride] = sum;
        });
    }
};

template <class W, class Lines>
__global__ void __launch_bounds__(kBatchThreads, kTransformBlocks)
    transform_tiles(const __grid_constant__ W workspace) {
    TileMemory& memory = *reinterpret_cast<TileMemory*>(shared_memory());
    await_previous_kernel();
    if (workspace.has_input_error()) return;
    int planned_points = 0;
    for (int index = blockIdx.x; index < workspace.get_total(batch::get_tile_extent(Lines::kAxis));
         index += gridDim.x) {
        const batch::Tile tile(workspace, Lines::kAxis, index);
        const Lines lines(workspace, tile);
        const int pitch = TileMemory::get_pitch(tile.points);
        // Adjacent threads access adjacent grid addresses, so accesses coalesce.
        const auto for_each = [&](int points, int count, const auto& visit) {
            constexpr bool kRows = Lines::kAxis == 2;
            const Divisor run(kRows ? points : count);
#pragma unroll
            for (int k = 0; k < kPointsPerThread; ++k) {
                const int e = threadIdx.x + k * kBatchThreads;
                const int outer = run.quotient(e);
                const int inner = e - outer * run.value;
                if (e < points * count) visit(k, kRows ? outer : inner, kRows ? inner : outer);
            }
        };
        // All of a thread's loads are in flight together.
        Complex<double> loaded[kPointsPerThread]{};
        const int max_lines = batch::get_lines_per_tile(tile.points);
        for_each(tile.points, max_lines, [&](int k, int line, int point) {
            if (line < tile.lines) loaded[k] = lines.read(tile.first + line, point);
        });
        __syncthreads();
        for_each(tile.points, max_lines,
                 [&](int k, int line, int point) { memory.values[point * pitch + line] = loaded[k]; });
        if (tile.points != planned_points) memory.plan(planned_points = tile.points);
        memory.run();
        for_each(lines.output_count, tile.lines, [&](int, int line, int k) {
            lines.write(tile.first + line, k,
                        [&](int mode) { return memory.values[memory.output_offsets[mode] + line]; });
        });
    }
}

}  // namespace ewaldine::cuda
