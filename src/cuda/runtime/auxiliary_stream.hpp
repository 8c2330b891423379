#pragma once

#include <utility>
#include "backend/device_queue.hpp"
#include "cuda/runtime/handles.hpp"

namespace ewaldine::cuda {

/// A second stream, which replaces `Context::stream` while it is selected. A graph captures both.
class AuxiliaryStream {
public:
    void select_stream(Context& context, StreamSelector selector) {
        if (selector == StreamSelector::Auxiliary) return fork(context);
        if (!main_) return;
        context.stream = *main_;
        if (selector == StreamSelector::Main) return;
        order_streams(stream_.get(), *std::exchange(main_, std::nullopt), event_);
    }

private:
    void fork(Context& context) {
        if (!stream_) {
            const RelaxedCaptureScope relaxed_capture;
            event_ = make_event(cudaEventDisableTiming);
            stream_ = make_stream();
        }
        order_streams(context.stream, stream_.get(), event_);
        main_ = std::exchange(context.stream, stream_.get());
    }

    Stream stream_;
    Event event_;
    std::optional<cudaStream_t> main_;  ///< Set between the fork and the join.
};

}  // namespace ewaldine::cuda
