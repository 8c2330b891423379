// Events and graphs.
#pragma once

#include <memory>
#include <type_traits>

#include "cuda/runtime/runtime.hpp"

namespace ewaldine::cuda {

using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, Destroy<cudaEventDestroy>>;
using Graph = std::unique_ptr<std::remove_pointer_t<cudaGraph_t>, Destroy<cudaGraphDestroy>>;
using GraphExec = std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, Destroy<cudaGraphExecDestroy>>;

inline Event make_event(unsigned flags = cudaEventDefault) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "creating an event");
    return make_owner<Event>(event);
}

/// Makes later work on the stream `later` wait for the work that is now on `earlier`. It does not block.
inline void order_streams(cudaStream_t earlier, cudaStream_t later, const Event& event) {
    check(cudaEventRecord(event.get(), earlier), "ordering two streams");
    check(cudaStreamWaitEvent(later, event.get()), "ordering two streams");
}

/// Blocks until `stop` has completed.
inline double seconds_between(const Event& start, const Event& stop) {
    float milliseconds = 0;
    check(cudaEventSynchronize(stop.get()), "waiting for the device");
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "reading a timer");
    return 1e-3 * milliseconds;
}

/// Captures the work that `action` enqueues on `stream`, and returns the instantiated graph.
template <class Action>
GraphExec capture(cudaStream_t stream, const Action& action) {
    const auto end = [&] {
        cudaGraph_t graph = nullptr;
        check(cudaStreamEndCapture(stream, &graph), "capturing a graph");
        return make_owner<Graph>(graph);
    };
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "capturing a graph");
    try {
        action();
    } catch (...) {
        end();
        throw;
    }
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, end().get()), "instantiating a graph");
    return make_owner<GraphExec>(executable);
}

}  // namespace ewaldine::cuda
