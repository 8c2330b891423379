// The only file that knows which devices were built.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "backend/benchmark_system.hpp"
#include "backend/device_queue.hpp"
#include "parameters/bins.hpp"

namespace ewaldine {

namespace batch {
class BatchBackend;
}

/// `device` is that of `options`, or the CPU.
std::unique_ptr<DeviceQueue> make_queue(const Device& device, const PlanOptions& options);
std::unique_ptr<batch::BatchBackend> make_batch_backend(const Device& device);

/// Null on the CPU.
std::shared_ptr<void> make_stream_for_device(const Device& device);
std::unique_ptr<BenchmarkSystem> make_benchmark_system(const BenchmarkSystemOptions& options);

/// A parallel-for with a thread count that suits `atoms`.
ParallelFor make_parallel_for(std::size_t atoms, int threads);

/// Throws unless the arrays have equal counts within the limit, data, and valid layouts.
void validate(const Atoms& atoms);
/// The same for the positions of probes.
void validate_probes(const ConstView& probes);

inline bool is_on_host(const ConstView& view) { return view.data != nullptr && view.device.kind == DeviceKind::Cpu; }

/// The array itself or, if it is on a device, a copy in `storage`, taken after the work that is on the stream.
ConstView on_host(const ConstView& array, int components, void* stream, std::vector<double>& storage);

/// Atoms in host memory: the caller's own arrays, or copies of them.
class HostAtoms {
public:
    /// Device arrays are read after the work that is on this stream.
    HostAtoms(const Atoms& atoms, void* stream);
    HostAtoms(const HostAtoms&) = delete;
    HostAtoms& operator=(const HostAtoms&) = delete;

    [[nodiscard]] const Atoms& atoms() const { return atoms_; }

private:
    Atoms atoms_;
    std::vector<ConstView> states_;
    std::vector<std::vector<double>> copies_;
};

}  // namespace ewaldine
