#include "cuda/runtime/fence.hpp"

#include "cuda/runtime/handles.hpp"

namespace ewaldine::cuda {
namespace {

class EventFence final : public Fence {
public:
    explicit EventFence(const Context& context) : device_(context.device), event_(make_event(cudaEventDisableTiming)) {
        check(cudaEventRecord(event_.get(), context.stream), "recording a fence");
    }

    [[nodiscard]] bool is_complete() const override {
        const DeviceScope scope(device_);
        const RelaxedCaptureScope relaxed_capture;
        return cudaEventQuery(event_.get()) != cudaErrorNotReady;
    }

    void wait() const override {
        const DeviceScope scope(device_);
        const RelaxedCaptureScope relaxed_capture;
        check(cudaEventSynchronize(event_.get()), "waiting for a fence");
    }

private:
    int device_;
    Event event_;
};

/// The graph owns a token, which this observes.
class GraphFence final : public Fence {
public:
    explicit GraphFence(cudaGraph_t graph) {
        auto owner = std::make_unique<Token>(std::make_shared<bool>());
        token_ = *owner;
        attach_to_graph(graph, std::move(owner), [](void* token) { delete static_cast<Token*>(token); });
    }

    [[nodiscard]] bool is_complete() const override { return token_.expired(); }
    void wait() const override {}

private:
    using Token = std::shared_ptr<void>;

    std::weak_ptr<void> token_;
};

}  // namespace

std::unique_ptr<Fence> record_fence(const Context& context) {
    if (cudaGraph_t graph = context.capturing_graph()) return std::make_unique<GraphFence>(graph);
    return std::make_unique<EventFence>(context);
}

}  // namespace ewaldine::cuda
