#include "cpu/batch/batch.hpp"

#include <cstring>
#include <map>
#include <numeric>

#include "backend/batch/pipeline.hpp"
#include "core/bounded_cache.hpp"
#include "cpu/backend.hpp"
#include "cpu/fft/fftw.hpp"
#include "cpu/runtime/parallel_executor.hpp"

namespace ewaldine::cpu {
namespace {

using namespace batch;

/// One thread's FFT input and output. Padding keeps lines of 2^k points from mapping to the same cache sets.
struct alignas(64) TileMemory {
    static int get_pitch(int points) { return round_up(points, 2) + 2; }

    std::array<Complex<double>, kTilePoints + 3 * kTileLines> points;
    std::array<Complex<double>, kTilePoints + 3 * kTileLines> spectrum;
};

/// Transforms a copy of a tile. Unmeasured FFTW plans are faster on it than on the strided lines of a large grid.
class TileTransform {
public:
    TileTransform(int points, TileMemory* memory)
        : plan_({points, 1, 1},
                {get_lines_per_tile(points), TileMemory::get_pitch(points), TileMemory::get_pitch(points)}, true,
                as_std_complex(memory->points), as_std_complex(memory->spectrum)) {}

    template <class Lines>
    void operator()(const Lines lines, const Tile tile, TileMemory& memory) const {
        const int pitch = TileMemory::get_pitch(tile.points);
        // Iterates in the grid's memory order.
        const auto for_each = [&](int points, const auto& visit) {
            constexpr bool kRows = Lines::kAxis == 2;
            for (int outer = 0; outer < (kRows ? tile.lines : points); ++outer) {
                for (int inner = 0; inner < (kRows ? points : tile.lines); ++inner)
                    visit(kRows ? outer : inner, kRows ? inner : outer);
            }
        };
        for_each(tile.points,
                 [&](int line, int k) { memory.points[line * pitch + k] = lines.read(tile.first + line, k); });
        std::fill(memory.points.begin() + tile.lines * pitch,
                  memory.points.begin() + get_lines_per_tile(tile.points) * pitch, Complex<double>{});
        plan_(as_std_complex(memory.points), as_std_complex(memory.spectrum));
        for_each(lines.output_count, [&](int line, int k) {
            lines.write(tile.first + line, k, [&](int mode) { return memory.spectrum[line * pitch + mode]; });
        });
    }

private:
    static std::complex<double>* as_std_complex(decltype(TileMemory::points)& values) {
        return reinterpret_cast<std::complex<double>*>(values.data());
    }

    FftPlan<double> plan_;
};

/// The x planes [low, high) of a system.
struct PlaneRange {
    int system;
    int low;
    int high;
};

/// Runs each stage of run_stages on the CPU's threads.
template <class W>
class BatchExecutor {
public:
    static constexpr bool kFixedPoint = false;

    BatchExecutor(const W& workspace, const ParallelExecutor& executor, TileMemory* tiles)
        : workspace_(workspace),
          executor_(executor),
          tiles_(tiles),
          kernels_(std::get<BatchKernels<W>>(get_batch_kernels(workspace.params.width))) {}

    void clear() { std::memset(workspace_.inverted_error, 0, workspace_.zeroed_bytes); }

    template <class Stage>
    void for_each_atom(const Stage& stage) {
        for_each(workspace_.args.atoms, 256, [&](int atom) { stage(workspace_, atom); });
    }

    void plan_systems() {
        workspace_.starts[0] = {};
        for_each(workspace_.args.systems, 64,
                 [&](int index) { workspace_.starts[index + 1] = plan_system(workspace_, index); });
        std::partial_sum(workspace_.starts, workspace_.starts + workspace_.args.systems + 1, workspace_.starts);

        static BoundedCache<int, TileTransform> cache(kMaxBatchAxis);
        for (int index = 0; index < workspace_.args.systems; ++index) {
            for (const int points : workspace_.systems[index].grid) {
                if (points > 0 && !transforms_.contains(points))
                    transforms_[points] = cache.get(points, points, tiles_);
            }
        }
    }

    void scan_bin_counts() {
        std::exclusive_scan(workspace_.bin_starts, workspace_.bin_starts + workspace_.get_total(kBins) + 1,
                            workspace_.bin_starts, 0);
    }

    template <class Real>
    void compute_pair_term() {
        const auto kernel = std::is_same_v<Real, float> ? kernels_.single_pairs : kernels_.double_pairs;
        for_each_chunk(kAtomChunks,
                       [&](int, int system, int begin, int end) { kernel(workspace_, system, begin, end); });
        throw_if_error(workspace_.get_error());
    }

    /// Each task owns its planes, and each point sums its atoms in sorted order, so the partition does not affect the
    /// result.
    void spread() {
        std::vector<PlaneRange> tasks;
        for (int index = 0; index < workspace_.args.systems; ++index) {
            // A system's task count is proportional to its fraction of the grid points.
            const int planes = workspace_.systems[index].grid[0];
            const double point_fraction =
                1.0 * (workspace_.get_start(index + 1, kPoints) - workspace_.get_start(index, kPoints)) /
                std::max(workspace_.get_total(kPoints), 1);
            const int parts = std::min(planes, static_cast<int>(std::ceil(point_fraction * executor_.size)));
            for (int k = 0; k < parts; ++k) tasks.push_back({index, planes * k / parts, planes * (k + 1) / parts});
        }
        executor_.for_each(static_cast<int>(tasks.size()), [&](int task, int) {
            const auto [index, low, high] = tasks[task];
            const Int3 grid = workspace_.systems[index].grid;
            const int plane = grid[1] * (grid[2] + workspace_.params.width);
            for (int k = 0; k < W::kParts; ++k)
                std::fill_n(workspace_.grids[k] + workspace_.get_start(index, kPoints) + low * plane,
                            (high - low) * plane, 0.0);
            kernels_.spread(workspace_, index, low, high);
        });
    }

    template <class Lines>
    void transform() {
        executor_.for_each(workspace_.get_total(get_tile_extent(Lines::kAxis)), [&](int index, int thread) {
            const Tile tile(workspace_, Lines::kAxis, index);
            (*transforms_.at(tile.points))(Lines(workspace_, tile), tile, tiles_[thread]);
        });
    }

    void solve() {
        for_each_chunk(kLineChunks, [&](int chunk, int system, int begin, int end) {
            const LineSolver<W> solver(workspace_, system);
            Totals<typename W::Wide> totals{};
            for (int line = begin; line < end; ++line) totals += solver(line);
            workspace_.line_totals[chunk] = totals;
        });
    }

    void finish_atoms() {
        for_each_chunk(kAtomChunks, [&](int chunk, int system, int begin, int end) {
            workspace_.atom_totals[chunk] = kernels_.finish(workspace_, system, begin, end);
        });
    }

    void finish_systems() {
        for_each(workspace_.args.systems, 64, [&](int index) {
            const auto sum = [&](const auto* parts, Extent chunks) {
                Totals<typename W::Wide> totals{};
                for (int k = workspace_.get_start(index, chunks); k < workspace_.get_start(index + 1, chunks); ++k)
                    totals += parts[k];
                return totals;
            };
            finish_system(workspace_, index, sum(workspace_.atom_totals, kAtomChunks),
                          sum(workspace_.line_totals, kLineChunks));
        });
    }

private:
    template <class Visit>
    void for_each(int count, int chunk_size, const Visit& visit) {
        executor_.for_each(ceil_div(count, chunk_size), [&](int task, int) {
            for (int k = task * chunk_size; k < std::min(count, (task + 1) * chunk_size); ++k) visit(k);
        });
        throw_if_error(workspace_.get_error());
    }

    template <class Visit>
    void for_each_chunk(Extent chunks, const Visit& visit) {
        executor_.for_each(workspace_.get_total(chunks), [&](int chunk, int) {
            const int system = workspace_.find_system(chunks, chunk);
            const auto [begin, end] = workspace_.get_chunk_range(chunks, system, chunk);
            visit(chunk, system, begin, end);
        });
    }

    const W& workspace_;
    ParallelExecutor executor_;
    TileMemory* tiles_;
    BatchKernels<W> kernels_;
    std::map<int, std::shared_ptr<const TileTransform>> transforms_;
};

class CpuBatchBackend final : public BatchBackend {
public:
    [[nodiscard]] std::size_t workspace_bytes(const BatchTables& tables, const batch::BatchArgs& args) const override {
        return with_workspace_type(args, [&]<class W>(W*) { return W(args, tables, nullptr, nullptr, false).bytes; });
    }

    void run(const std::shared_ptr<const BatchTables>& tables, const batch::BatchArgs& args,
             const BatchCall& call) override {
        std::byte* memory =
            call.workspace.empty() ? memory_.reserve(workspace_bytes(*tables, args)) : call.workspace.data();
        const ParallelExecutor executor = ParallelExecutor::create_for_work(
            get_point_bound(tables->params, args) / 4 + 8.0 * args.atoms, call.threads);
        with_workspace_type(args, [&]<class W>(W*) {
            const W workspace(args, *tables, tables->table.data(), memory, false);
            BatchExecutor<W> batch_executor(workspace, executor, tiles_.reserve(executor.size));
            run_stages(batch_executor, args);
        });
    }

private:
    Buffer<std::byte> memory_;
    Buffer<TileMemory> tiles_;
};

}  // namespace

std::unique_ptr<BatchBackend> make_batch_backend() {
    limit_targets();
    return std::make_unique<CpuBatchBackend>();
}

}  // namespace ewaldine::cpu
