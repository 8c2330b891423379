#include "cuda/runtime/stream_executor.hpp"

#include <ranges>
#include <utility>

#include "cuda/runtime/edges.hpp"

namespace ewaldine::cuda {

namespace {

/// Below this many atoms, pair kernels that start early and wait hold multiprocessors that the other streams need. On
/// an H100 that costs 8% at 24,000 atoms and nothing at 98,000.
constexpr int kMinAtomsForEarlyPairKernels = 50'000;

bool is_pageable(const ConstView& view) {
    return view.data != nullptr && view.device.kind == DeviceKind::Cpu && get_device_address(view.data) == nullptr;
}

}  // namespace

StreamExecutor::StreamExecutor(const PlanOptions& options)
    : context_(options.device.index, options.stream),
      mixed_(options.mixed),
      shares_device_(options.shares_device),
      timer_(options.time_stages) {
    context_.allows_kernel_overlap = !options.shares_device;
    const DeviceScope scope(context_.device);
    inputs_copied_ = make_event(cudaEventDisableTiming);
    const Readback initial;
    readback_.assign(context_, {&initial, 1});
}

KernelStatusRef StreamExecutor::get_status_ref() const {
    return {&readback_.data()->status, status_.min_epoch_with_host_cell, has_host_cell_};
}

void StreamExecutor::select_stream(AuxiliaryStreamId stream, StreamSelector selector) {
    // Stages that overlap could not be timed, and the mixed mode blocks within each convolution.
    if (timer_.is_recording() || mixed_) return;
    auxiliary_streams_[static_cast<int>(stream)].select_stream(context_, selector);
    const bool runs_pairs = selector == StreamSelector::Auxiliary && stream != AuxiliaryStreamId::PerturbedAtoms;
    context_.allows_kernel_overlap = !shares_device_ && (!runs_pairs || atom_count_ >= kMinAtomsForEarlyPairKernels);
}

void StreamExecutor::set_stream(cudaStream_t stream) {
    if (stream == context_.stream) return;
    const RelaxedCaptureScope relaxed_capture;
    cudaStreamCaptureStatus old_status = cudaStreamCaptureStatusNone;
    cudaStreamCaptureStatus new_status = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(stream, &new_status), "inspecting the new stream");
    const cudaError_t query = cudaStreamIsCapturing(context_.stream, &old_status);
    if (query == cudaErrorStreamCaptureImplicit) {
        // The old stream is the legacy one, which cannot be used while a blocking stream is captured. Such a stream is
        // ordered after it implicitly.
        cudaGetLastError();
    } else if (check(query, "inspecting the stream"); old_status == new_status) {
        order_streams(context_.stream, stream, make_event(cudaEventDisableTiming));
    } else {
        require(old_status == cudaStreamCaptureStatusNone,
                "the plan's stream is being captured into a CUDA graph, and the new stream is not");
        // A captured stream cannot wait for an event from outside its graph.
        check(cudaStreamSynchronize(context_.stream), "waiting for the device");
    }
    context_.stream = stream;
}

void StreamExecutor::run(const ComputeArgs& host_args, const DeviceQueue::Pipeline& pipeline) {
    const auto has_pageable_inputs = [&] { return any_input(host_args, is_pageable); };
    const auto has_pageable_outputs = [&] { return any_output(host_args, is_pageable); };
    const Signals& signals = host_args.signals;
    cudaGraph_t graph = context_.capturing_graph();
    const bool capturing = graph != nullptr;
    require(!capturing || !mixed_, "a plan with mixed = true cannot be captured in a CUDA graph");
    require(!capturing || !(has_pageable_inputs() || has_pageable_outputs()),
            "a CUDA graph cannot use pageable host arrays; pass device or pinned memory");
    require(signals.positions_ready == nullptr || !has_pageable_inputs(),
            "signals.positions_ready must be null with pageable host inputs, which are read immediately; pass device "
            "or pinned memory");
    require((signals.forces_ready == nullptr && signals.callback == nullptr) || !has_pageable_outputs(),
            "signals.forces_ready and signals.callback must be null with pageable host outputs, which wait() writes; "
            "pass device or pinned memory");
    require(host_args.device_result == nullptr || get_device_address(host_args.device_result) != nullptr,
            "device_result points to pageable host memory; it must be in device or pinned memory");
    if (std::ranges::any_of(outputs_, &StagedArray::is_pending)) wait();
    atom_count_ = host_args.count;
    has_host_cell_ = host_args.device_cell.vectors.data == nullptr;

    // Retaining the resources before the work too means that nothing is freed during the capture.
    if (capturing) context_.retain_for_graph(graph);
    try {
        enqueue(host_args, capturing, pipeline);
    } catch (...) {
        discard_outputs();
        for (AuxiliaryStream& stream : std::views::reverse(auxiliary_streams_))
            stream.select_stream(context_, StreamSelector::Joined);
        context_.allows_kernel_overlap = !shares_device_;
        timer_.stop(context_);
        wait_for_pageable_inputs();
        throw;
    }
    wait_for_pageable_inputs();
    if (!capturing) return;
    context_.retain_for_graph(graph);
    has_graph_ = true;
    has_graph_with_host_cell_ |= has_host_cell_;
}

void StreamExecutor::wait_for_pageable_inputs() {
    if (std::exchange(is_copying_pageable_inputs_, false))
        check(cudaEventSynchronize(inputs_copied_.get()), "copying to the device");
}

ComputeArgs StreamExecutor::stage_inputs(ComputeArgs args) {
    const auto stage = [&](StagedArray& staging, const ConstView& array, int components) {
        const ConstView staged = staging.stage_input(context_, array, components);
        if (is_pageable(array)) {
            check(cudaEventRecord(inputs_copied_.get(), context_.stream), "copying to the device");
            is_copying_pageable_inputs_ = true;
        }
        return staged;
    };
    args.atoms.positions = stage(positions_, args.atoms.positions, 3);
    args.probes.positions = stage(probes_, args.probes.positions, 3);
    const std::span<const ConstView> sets = get_charge_sets(args.atoms);
    charges_.resize(std::max(charges_.size(), sets.size()));
    staged_charges_.resize(sets.size());
    for (std::size_t k = 0; k < sets.size(); ++k) staged_charges_[k] = stage(charges_[k], sets[k], 1);
    if (args.atoms.states.empty()) {
        args.atoms.charges = staged_charges_[0];
    } else {
        args.atoms.states = staged_charges_;
    }
    return args;
}

void StreamExecutor::enqueue(const ComputeArgs& host_args, bool capturing, const DeviceQueue::Pipeline& pipeline) {
    const Signals& signals = host_args.signals;
    if (signals.positions_ready != nullptr) {
        check(cudaStreamWaitEvent(context_.stream, static_cast<cudaEvent_t>(signals.positions_ready)),
              "waiting for the positions' event");
    }
    const ComputeArgs args = replace_outputs(stage_inputs(host_args), [&](const OutputInfo& info, const View& view) {
        return outputs_[info.id].stage_output(context_, view, info.components, info.accumulate);
    });
    if (!has_host_cell_) read_cell(context_, args, &sums()->device_lattice, get_status_ref());

    timer_.start(capturing);
    pipeline(args, {.sums = sums(), .device_lattice = has_host_cell_ ? nullptr : &sums()->device_lattice});
    timer_.stop(context_);

    // Kernels that write outputs detect a stale graph. If there is none, write_result does.
    if (args.device_result != nullptr || (capturing && !args.outputs.any())) {
        auto* result =
            args.device_result != nullptr ? static_cast<Result*>(get_device_address(args.device_result)) : nullptr;
        write_result(context_, args, sums(), result, get_status_ref());
    }
    for (StagedArray& array : outputs_) array.enqueue_pinned_output(context_);
    if (signals.forces_ready != nullptr) {
        check(cudaEventRecord(static_cast<cudaEvent_t>(signals.forces_ready), context_.stream),
              "recording the forces' event");
    }
    if (signals.callback != nullptr) {
        check(cudaLaunchHostFunc(context_.stream, signals.callback, signals.callback_data), "queueing the callback");
    }
}

void StreamExecutor::invalidate_graphs(PlanChange change) {
    const bool all = change == PlanChange::Other;
    // Changes within a capture are part of what the graph replays.
    if (!(all ? has_graph_ : has_graph_with_host_cell_) || context_.capturing_graph() != nullptr) return;
    ++status_.min_epoch_with_host_cell;
    if (all) status_.min_epoch = status_.min_epoch_with_host_cell;
    write_epochs(context_, status_, &readback_.data()->status);
    has_graph_ = !all;
    has_graph_with_host_cell_ = false;
}

Sums StreamExecutor::wait() {
    try {
        require(context_.capturing_graph() == nullptr,
                "nothing can return to the host while a CUDA graph is captured; call enqueue, or set device_result");
        Readback readback;
        copy_and_wait(&readback, readback_.data(), sizeof readback, context_.stream);
        if (readback.status.error != kNoError) {
            check(cudaMemsetAsync(&readback_.data()->status.error, 0xFF, sizeof(PackedError), context_.stream),
                  "clearing the error status");
        }
        throw_if_error(readback.status.error);
        for (StagedArray& array : outputs_) array.copy_pageable_output(context_);
        return readback.sums;
    } catch (...) {
        discard_outputs();
        throw;
    }
}

void StreamExecutor::discard_outputs() {
    for (StagedArray& array : outputs_) array.discard();
}

}  // namespace ewaldine::cuda
