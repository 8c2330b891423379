#include <cub/device/device_scan.cuh>

#include "backend/batch/pipeline.hpp"
#include "cuda/backend.hpp"
#include "cuda/batch/batch_fft.cuh"
#include "cuda/batch/batch_kernels.cuh"
#include "cuda/runtime/buffer.hpp"

namespace ewaldine::cuda {
namespace {

/// Enqueues each stage of run_stages on the context's stream.
template <class W>
class BatchExecutor {
public:
    static constexpr bool kFixedPoint = true;

    BatchExecutor(const Context& context, const W& workspace, std::span<std::byte> scratch)
        : context_(context), workspace_(workspace), scratch_(scratch) {}

    void clear() {
        check(cudaMemsetAsync(workspace_.inverted_error, 0, workspace_.zeroed_bytes, context_.stream),
              "clearing a batch");
    }

    template <class Stage>
    void for_each_atom(const Stage& stage) {
        launch(context_, run_atom_stage<W, Stage>, {workspace_.args.atoms / kBatchThreads + 1, kBatchThreads},
               workspace_, stage);
    }

    void plan_systems() { launch(context_, cuda::plan_systems<W>, {1, kBatchThreads}, workspace_); }

    void scan_bin_counts() {
        std::size_t bytes = scratch_.size();
        check(cub::DeviceScan::ExclusiveSum(scratch_.data(), bytes, workspace_.bin_starts, workspace_.args.atoms + 1,
                                            context_.stream),
              "sorting a batch");
    }

    template <class Real>
    void compute_pair_term() {
        for_each_chunk(SumPairs<Real>{});
    }

    void spread() { workspace_.params.width == 8 ? for_each_chunk(Spread<8>{}) : for_each_chunk(Spread<16>{}); }

    template <class Lines>
    void transform() {
        launch(context_, transform_tiles<W, Lines>,
               {get_block_count(workspace_.line_chunk_bound, kTransformBlocks), kBatchThreads, sizeof(TileMemory)},
               workspace_);
    }

    void solve() { for_each_chunk(SolveLine{}); }

    void finish_atoms() {
        workspace_.params.width == 8 ? for_each_chunk(FinishAtoms<8>{}) : for_each_chunk(FinishAtoms<16>{});
    }
    void finish_systems() {
        launch(context_, cuda::finish_systems<W>, {workspace_.args.systems, kBatchThreads}, workspace_);
    }

private:
    /// The block count of a grid-stride loop. The host knows only an upper bound on the task count.
    [[nodiscard]] int get_block_count(std::size_t bound, int per_multiprocessor) const {
        return static_cast<int>(std::min<std::size_t>(bound, per_multiprocessor * context_.multiprocessors));
    }

    template <class Stage>
    void for_each_chunk(const Stage& stage) {
        const int count = Stage::kChunks == batch::kAtomChunks ? get_block_count(workspace_.atom_chunk_bound, 256)
                                                               : get_block_count(workspace_.line_chunk_bound, 16);
        launch(context_, run_chunk_stage<W, Stage>, {count, batch::kChunkSize * Stage::kLanes}, workspace_, stage);
    }

    const Context& context_;
    const W& workspace_;
    std::span<std::byte> scratch_;
};

class CudaBatchBackend final : public batch::BatchBackend {
public:
    explicit CudaBatchBackend(int device) : context_(device, nullptr) {}

    [[nodiscard]] std::size_t workspace_bytes(const batch::BatchTables& tables,
                                              const batch::BatchArgs& args) const override {
        const DeviceScope scope(context_.device);
        std::size_t scan = 0;
        check(cub::DeviceScan::ExclusiveSum(nullptr, scan, static_cast<int*>(nullptr), args.atoms + 1),
              "sizing a batch");
        return scan + batch::with_workspace_type(
                          args, [&]<class W>(W*) { return W(args, tables, nullptr, nullptr, true).bytes; });
    }

    void run(const std::shared_ptr<const batch::BatchTables>& tables, const batch::BatchArgs& args,
             const BatchCall& call) override {
        const DeviceScope scope(context_.device);
        context_.stream = static_cast<cudaStream_t>(call.stream);
        std::span<std::byte> memory = call.workspace;
        if (memory.empty()) {
            const std::size_t bytes = workspace_bytes(*tables, args);
            memory = {memory_.reserve(context_, bytes), bytes};
        }
        cudaGraph_t graph = context_.capturing_graph();
        batch::with_workspace_type(args, [&]<class W>(W*) {
            Buffer<double>& table = tables_[tables];
            if (table.data() == nullptr) table.assign(context_, tables->table);
            const W workspace(args, *tables, table.data(), memory.data(), true);
            BatchExecutor<W> executor(context_, workspace, memory.subspan(workspace.bytes));
            batch::run_stages(executor, args);
            if (graph != nullptr) return context_.retain_for_graph(graph);
            PackedError inverted = 0;
            if (call.wait) copy_and_wait(&inverted, workspace.inverted_error, sizeof inverted, context_.stream);
            throw_if_error(~inverted);
        });
    }

private:
    Context context_;
    std::map<std::shared_ptr<const batch::BatchTables>, Buffer<double>> tables_;
    Buffer<std::byte> memory_;
};

}  // namespace

std::unique_ptr<batch::BatchBackend> make_batch_backend(int device) {
    return std::make_unique<CudaBatchBackend>(device);
}

}  // namespace ewaldine::cuda
