// Staging, signals and error readback around a call's kernels.
#pragma once

#include <optional>

#include "backend/device_queue.hpp"
#include "cuda/runtime/auxiliary_stream.hpp"
#include "cuda/runtime/kernel_status.hpp"
#include "cuda/runtime/stage_timer.hpp"
#include "cuda/runtime/staging.hpp"

namespace ewaldine::cuda {

/// The stream, staging buffers and error status of a plan. It is independent of the precision, so it outlives a change
/// of precision. The caller makes the device current.
class StreamExecutor {
public:
    explicit StreamExecutor(const PlanOptions& options);

    [[nodiscard]] const Context& context() const { return context_; }
    StageTimer& timer() { return timer_; }

    /// For the kernels of the current `run`.
    [[nodiscard]] KernelStatusRef get_status_ref() const;

    void select_stream(AuxiliaryStreamId stream, StreamSelector selector);
    void set_stream(cudaStream_t stream);

    void run(const ComputeArgs& host_args, const DeviceQueue::Pipeline& pipeline);
    void invalidate_graphs(PlanChange change);
    Sums wait();

private:
    /// What the host reads back.
    struct Readback {
        Status status;
        Sums sums;
    };

    [[nodiscard]] Sums* sums() const { return &readback_.data()->sums; }
    /// Returns `args` with its inputs in device memory.
    [[nodiscard]] ComputeArgs stage_inputs(ComputeArgs args);
    /// CUDA does not guarantee that an asynchronous copy has read pageable memory when it returns. This blocks until
    /// the last call's pageable inputs have been copied, after which the caller may change or free them.
    void wait_for_pageable_inputs();
    void enqueue(const ComputeArgs& host_args, bool capturing, const DeviceQueue::Pipeline& pipeline);
    /// After an error, the caller may free its arrays before the next wait.
    void discard_outputs();

    Context context_;
    bool mixed_;
    bool shares_device_;
    int atom_count_ = 0;         ///< Of the current call.
    bool has_host_cell_ = true;  ///< Whether the current call has no device cell.
    StageTimer timer_;
    std::array<AuxiliaryStream, static_cast<int>(AuxiliaryStreamId::kCount)> auxiliary_streams_;
    Event inputs_copied_;
    bool is_copying_pageable_inputs_ = false;
    Buffer<Readback> readback_;
    Status status_;  ///< The host copy of the device's epochs.
    /// Whether any valid graph exists, and whether one exists with the plan's cell as a kernel argument.
    bool has_graph_ = false;
    bool has_graph_with_host_cell_ = false;
    StagedArray positions_;
    StagedArray probes_;
    std::vector<StagedArray> charges_;
    std::vector<ConstView> staged_charges_;
    OutputMap<StagedArray> outputs_;
};

}  // namespace ewaldine::cuda
