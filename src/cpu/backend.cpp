#include "cpu/backend.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>

#include "cpu/distributed/grid_ops.hpp"
#include "cpu/mesh/mesh.hpp"
#include "cpu/pairs/backends.hpp"
#include "cpu/runtime/reduce_range.hpp"

#include <hwy/targets.h>

namespace ewaldine::cpu {

namespace {

template <class Real>
class CpuMeshBackend final : public MeshBackend {
public:
    CpuMeshBackend(SharedExecutor executor, const Parameters& parameters, MeshExtent extent)
        : executor_(std::move(executor)), mesh_(parameters, extent == MeshExtent::Whole) {}

    void spread(const SpreadArgs& args) override { mesh_.spread(*executor_, args); }
    /// The convolution preserves the columns' buffers.
    void restore_charge_grid(const SpreadArgs& /*args*/) override {}
    void convolve(const ConvolveArgs& args) override { store_sum(args, mesh_.convolve(*executor_, args)); }
    void gather(const GatherArgs& args) override { mesh_.gather(*executor_, args); }
    void gather_at_probes(const ConstView& positions, const GatherArgs& args) override {
        mesh_.gather_at_probes(*executor_, positions, args);
    }
    void run_step(GridStep step) override { mesh_.run_step(*executor_, step); }
    void solve(const ConvolveArgs& args) override { store_sum(args, mesh_.solve(*executor_, args)); }
    GridView get_grid(GridKind kind) override { return mesh_.get_grid(kind); }
    [[nodiscard]] std::size_t get_sort_count() const override { return mesh_.get_sort_count(); }

private:
    static void store_sum(const ConvolveArgs& args, const EnergySum& sum) {
        if (args.sums != nullptr) args.sums->mesh = sum;
    }

    SharedExecutor executor_;
    Mesh<Real> mesh_;
};

/// State shared by sibling queues.
struct QueueState {
    PlanOptions options;
    ParallelExecutor executor{};  ///< Valid within `run`.
    Sums sums{};
    std::optional<Stage> stage{};
    std::chrono::steady_clock::time_point stage_start{};
    std::array<double, kStageCount> seconds{};
};

/// All work is synchronous.
class CpuQueue final : public DeviceQueue {
public:
    explicit CpuQueue(std::shared_ptr<QueueState> state) : state_(std::move(state)) {}

    [[nodiscard]] std::unique_ptr<DeviceQueue> create_sibling() const override {
        return std::make_unique<CpuQueue>(state_);
    }

    [[nodiscard]] std::unique_ptr<MeshBackend> create_mesh_backend(const Parameters& parameters, Precision precision,
                                                                   MeshExtent extent) const override {
        return make_in_precision<MeshBackend, CpuMeshBackend>(precision, share_executor(), parameters, extent);
    }

    [[nodiscard]] std::unique_ptr<PairBackend> create_pair_backend(Precision precision) const override {
        return make_pair_backend(share_executor(), precision);
    }

    [[nodiscard]] std::unique_ptr<LennardJonesBackend> create_lennard_jones_backend(
        const LennardJonesSetup& setup, Precision precision) const override {
        return make_lennard_jones_backend(share_executor(), setup, precision);
    }

    [[nodiscard]] std::unique_ptr<DistributedGridOps> create_grid_ops(Precision precision) const override {
        return precision == Precision::Single ? make_grid_ops<float>(share_executor())
                                              : make_grid_ops<double>(share_executor());
    }

    void run(const ComputeArgs& args, double work, const Pipeline& pipeline) override {
        ParallelExecutor& executor = state_->executor =
            ParallelExecutor::create_for_work(work, state_->options.threads);
        std::optional<ThreadPoolAdapter> pool_adapter;
        const ThreadPool& pool = state_->options.thread_pool;
        executor.pool_adapter =
            pool.start != nullptr && executor.size > 1 ? &pool_adapter.emplace(pool, executor.size) : nullptr;
        state_->seconds = {};
        state_->stage.reset();
        pipeline(args, {.sums = &state_->sums});
        begin_stage(Stage::Outputs);
        if (args.signals.callback != nullptr) args.signals.callback(args.signals.callback_data);
    }

    void begin_stage(Stage next) override {
        auto& [options, executor, sums, stage, start, seconds] = *state_;
        if (!options.time_stages) return;
        const auto now = std::chrono::steady_clock::now();
        if (stage) seconds[static_cast<int>(*stage)] += std::chrono::duration<double>(now - start).count();
        stage = next;
        start = now;
    }

    void launch_elementwise(const ElementwiseKernel& variant) override {
        std::visit(
            [&](const auto& kernel) {
                const ReductionResult total =
                    reduce_range(state_->executor, kernel.range.count, partial_reductions_,
                                 [kernel](int i, ReductionResult& reduction) { return kernel(i, 1, reduction); });
                if (kernel.range.total != nullptr) *kernel.range.total = total;
            },
            variant);
    }

    void* reserve_scratch_bytes(Scratch array, std::size_t bytes) override {
        return scratch_[static_cast<int>(array)].reserve(bytes);
    }

    void copy_bytes(void* target, const void* source, std::size_t bytes) override {
        std::memcpy(target, source, bytes);
    }

    [[nodiscard]] void* offset_address(void* address, std::ptrdiff_t bytes) const override {
        return static_cast<std::byte*>(address) + bytes;
    }

    void copy_grid(const GridView& source, const GridView& target) override {
        const std::ptrdiff_t bytes = get_element_bytes(source);
        const auto get_row = [&](const GridView& grid, int x, int y) {
            return static_cast<std::byte*>(grid.data) + (x * grid.strides[0] + y * grid.strides[1]) * bytes;
        };
        for (int x = 0; x < source.shape[0]; ++x) {
            for (int y = 0; y < source.shape[1]; ++y)
                std::memmove(get_row(target, x, y), get_row(source, x, y), source.shape[2] * bytes);
        }
    }

    Sums wait() override { return state_->sums; }
    [[nodiscard]] Statistics get_statistics() const override { return {to_stage_seconds(state_->seconds)}; }

private:
    [[nodiscard]] SharedExecutor share_executor() const { return {state_, &state_->executor}; }

    std::shared_ptr<QueueState> state_;
    Buffer<ReductionResult> partial_reductions_;
    std::array<Buffer<std::byte>, kScratchCount> scratch_;
};

}  // namespace

void limit_targets() {
    static std::once_flag once;
    std::call_once(once, [] {
        const char* setting = std::getenv("EWALDINE_AVX512");
        if (setting != nullptr && std::string_view(setting) == "0") hwy::DisableTargets(2 * HWY_AVX3 - 1);
    });
}

std::unique_ptr<DeviceQueue> make_queue(const PlanOptions& options) {
    limit_targets();
    return std::make_unique<CpuQueue>(std::make_shared<QueueState>(QueueState{options}));
}

DeviceInfo get_device_info() {
    limit_targets();
    // SupportedTargets() resets Highway's dispatch to include disabled targets; Update() restores it.
    const std::int64_t supported = hwy::SupportedTargets();
    hwy::GetChosenTarget().Update(supported);
    // The best target has the lowest bit.
    const std::int64_t targets = supported & HWY_TARGETS;
    const std::int64_t best = targets & -targets;
    const char* instructions = best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best);
    const int threads = omp_get_max_threads();
    return {Device::cpu(), concatenate(instructions, ", ", threads, threads == 1 ? " thread" : " threads"),
            get_physical_memory()};
}

}  // namespace ewaldine::cpu
