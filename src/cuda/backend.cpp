#include "cuda/backend.hpp"

#include "cuda/distributed/grid_ops.hpp"
#include "cuda/mesh/mesh.hpp"
#include "cuda/pairs/pairs.hpp"
#include "cuda/runtime/elementwise.hpp"
#include "cuda/runtime/fence.hpp"
#include "cuda/runtime/stream_executor.hpp"

// `run` makes the device current for the stages. Functions that may be called outside it do so themselves.
namespace ewaldine::cuda {

namespace {

template <class Real>
class CudaMeshBackend final : public MeshBackend {
public:
    CudaMeshBackend(const std::shared_ptr<StreamExecutor>& executor, const Parameters& parameters, MeshExtent extent)
        : executor_(executor),
          context_(executor->context()),
          mesh_(context_, parameters, extent == MeshExtent::Whole) {}

    void spread(const SpreadArgs& args) override {
        if (args.count > 0) mesh_.spread(make_call(args));
    }
    void convolve(const ConvolveArgs& args) override { mesh_.convolve(make_call(args)); }
    void gather(const GatherArgs& args) override { mesh_.gather(make_call(args)); }
    void gather_at_probes(const ConstView& positions, const GatherArgs& args) override {
        mesh_.gather_at_probes(make_call(args), positions);
    }
    void run_step(GridStep step) override { mesh_.run_step(context_, step); }
    void solve(const ConvolveArgs& args) override { mesh_.solve(make_call(args)); }

    void reset_sort() override {
        const DeviceScope scope(context_.device);
        mesh_.reset_sort(context_);
    }

    GridView get_grid(GridKind kind) override {
        const DeviceScope scope(context_.device);
        return mesh_.get_grid(context_, kind);
    }

    [[nodiscard]] std::size_t get_sort_count() const override {
        const DeviceScope scope(context_.device);
        return mesh_.get_sort_count(context_);
    }

    [[nodiscard]] SpreadAtoms download_spread_atoms() const override {
        const DeviceScope scope(context_.device);
        return mesh_.download_atoms(context_);
    }

private:
    template <class Args>
    [[nodiscard]] MeshCall<Args> make_call(const Args& args) const {
        return {context_, args, executor_->get_status_ref()};
    }

    std::shared_ptr<StreamExecutor> executor_;
    const Context& context_;
    Mesh<Real> mesh_;
};

class CudaQueue final : public DeviceQueue {
public:
    explicit CudaQueue(const std::shared_ptr<StreamExecutor>& executor)
        : executor_(executor), context_(executor->context()) {}

    [[nodiscard]] std::unique_ptr<DeviceQueue> create_sibling() const override {
        return std::make_unique<CudaQueue>(executor_);
    }

    [[nodiscard]] std::unique_ptr<MeshBackend> create_mesh_backend(const Parameters& parameters, Precision precision,
                                                                   MeshExtent extent) const override {
        const DeviceScope scope(context_.device);
        return make_in_precision<MeshBackend, CudaMeshBackend>(precision, executor_, parameters, extent);
    }

    [[nodiscard]] std::unique_ptr<PairBackend> create_pair_backend(Precision precision) const override {
        return make_pair_backend(executor_, precision);
    }

    [[nodiscard]] std::unique_ptr<LennardJonesBackend> create_lennard_jones_backend(
        const LennardJonesSetup& setup, Precision precision) const override {
        const DeviceScope scope(context_.device);
        return make_lennard_jones_backend(executor_, setup, precision);
    }

    [[nodiscard]] std::unique_ptr<DistributedGridOps> create_grid_ops(Precision precision) const override {
        return precision == Precision::Single ? make_grid_ops<float>(executor_) : make_grid_ops<double>(executor_);
    }

    void run(const ComputeArgs& args, double /*work*/, const Pipeline& pipeline) override {
        const DeviceScope scope(context_.device);
        executor_->run(args, pipeline);
    }

    void begin_stage(Stage stage) override { executor_->timer().begin_stage(context_, stage); }

    void launch_elementwise(const ElementwiseKernel& kernel) override {
        cuda::launch_elementwise(context_, kernel, reduction_buffers_, executor_->get_status_ref());
    }

    void* reserve_scratch_bytes(Scratch array, std::size_t bytes) override {
        return scratch_[static_cast<int>(array)].reserve(context_, bytes);
    }

    void copy_bytes(void* target, const void* source, std::size_t bytes) override {
        copy_and_wait(target, source, bytes, context_.stream);
    }

    void select_stream(AuxiliaryStreamId stream, StreamSelector selector) override {
        executor_->select_stream(stream, selector);
    }

    [[nodiscard]] void* offset_address(void* address, std::ptrdiff_t bytes) const override {
        return static_cast<std::byte*>(address) + bytes;
    }

    void copy_grid(const GridView& source, const GridView& target) override {
        const DeviceScope scope(context_.device);
        cuda::copy_grid(context_, source, target);
    }

    [[nodiscard]] bool is_capturing_graph() const override {
        const DeviceScope scope(context_.device);
        return context_.capturing_graph() != nullptr;
    }

    void invalidate_graphs(PlanChange change) override {
        const DeviceScope scope(context_.device);
        executor_->invalidate_graphs(change);
    }

    void set_stream(void* stream) override {
        const DeviceScope scope(context_.device);
        executor_->set_stream(static_cast<cudaStream_t>(stream));
    }

    [[nodiscard]] std::unique_ptr<Fence> record_fence() const override {
        const DeviceScope scope(context_.device);
        return cuda::record_fence(context_);
    }

    [[nodiscard]] bool is_idle() const override {
        const DeviceScope scope(context_.device);
        return cudaStreamQuery(context_.stream) != cudaErrorNotReady;
    }

    void synchronize() override {
        const DeviceScope scope(context_.device);
        check(cudaStreamSynchronize(context_.stream), "waiting for the device");
    }

    Sums wait() override {
        const DeviceScope scope(context_.device);
        return executor_->wait();
    }

    [[nodiscard]] Statistics get_statistics() const override {
        const DeviceScope scope(context_.device);
        return {executor_->timer().get_seconds(), 0, context_.allocated_bytes()};
    }

private:
    std::shared_ptr<StreamExecutor> executor_;
    const Context& context_;
    GridSumBuffers<ReductionResult> reduction_buffers_;
    std::array<Buffer<std::byte>, kScratchCount> scratch_;
};

}  // namespace

std::unique_ptr<DeviceQueue> make_queue(const PlanOptions& options) {
    return std::make_unique<CudaQueue>(std::make_shared<StreamExecutor>(options));
}

}  // namespace ewaldine::cuda
