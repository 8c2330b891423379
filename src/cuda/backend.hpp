// The CUDA back end, free of CUDA's types.
#pragma once

#include <memory>
#include <vector>

#include "backend/benchmark_system.hpp"
#include "backend/device_queue.hpp"

namespace ewaldine::batch {
class BatchBackend;
}

namespace ewaldine::cuda {

std::unique_ptr<DeviceQueue> make_queue(const PlanOptions& options);

std::unique_ptr<batch::BatchBackend> make_batch_backend(int device);

std::unique_ptr<BenchmarkSystem> make_benchmark_system(const BenchmarkSystemOptions& options);

/// Creates a stream that does not synchronise with the default stream.
std::shared_ptr<void> make_stream_for_device(int device);

/// Empty where there is no driver or no GPU.
std::vector<DeviceInfo> devices();

/// A dense host copy of a device array, taken after the work that is on the stream.
std::vector<double> download(const ConstView& view, int components, void* stream);

}  // namespace ewaldine::cuda
