#pragma once

#include <nvtx3/nvToolsExt.h>

#include <array>
#include <utility>

#include "backend/device_queue.hpp"
#include "cuda/runtime/handles.hpp"

namespace ewaldine::cuda {

/// Emits an NVTX range for each stage and, if `enabled`, times the stages with events.
class StageTimer {
public:
    explicit StageTimer(bool enabled) : enabled_(enabled) {}

    /// Timing is off while `capturing`, since events in a graph cannot be read.
    void start(bool capturing) {
        recording_ = enabled_ && !capturing;
        timestamp_count_ = 0;
    }

    [[nodiscard]] bool is_recording() const { return recording_; }

    void begin_stage(const Context& context, Stage stage) {
        constexpr std::array<const char*, kStageCount> kNames{
            "ewaldine atoms",  "ewaldine pairs",   "ewaldine spread",       "ewaldine convolve",
            "ewaldine gather", "ewaldine outputs", "ewaldine Lennard-Jones"};
        if (std::exchange(in_stage_, true)) nvtxRangePop();
        nvtxRangePushA(kNames[static_cast<int>(stage)]);
        record_timestamp(context, stage);
    }

    void stop(const Context& context) {
        if (!std::exchange(in_stage_, false)) return;
        nvtxRangePop();
        record_timestamp(context, Stage::Outputs);
    }

    [[nodiscard]] StageSeconds get_seconds() const {
        std::array<double, kStageCount> by_stage{};
        for (std::size_t k = 0; k + 1 < timestamp_count_; ++k)
            by_stage[static_cast<int>(timestamps_[k].stage)] +=
                seconds_between(timestamps_[k].event, timestamps_[k + 1].event);
        return to_stage_seconds(by_stage);
    }

private:
    struct Timestamp {
        Stage stage;
        Event event;
    };

    void record_timestamp(const Context& context, Stage stage) {
        if (!recording_) return;
        if (timestamp_count_ == timestamps_.size()) timestamps_.push_back({stage, make_event()});
        timestamps_[timestamp_count_].stage = stage;
        check(cudaEventRecord(timestamps_[timestamp_count_++].event.get(), context.stream), "timing a stage");
    }

    bool enabled_;
    bool recording_ = false;
    bool in_stage_ = false;
    std::vector<Timestamp> timestamps_;
    std::size_t timestamp_count_ = 0;
};

}  // namespace ewaldine::cuda
