#include "plan/devices.hpp"

#include <charconv>

#include "core/fail.hpp"
#include "cpu/backend.hpp"
#include "cpu/batch/batch.hpp"
#include "cpu/runtime/parallel_executor.hpp"
#include "cuda/backend.hpp"
#include "plan/array_checks.hpp"

namespace ewaldine {

#ifndef EWALDINE_WITH_CUDA
namespace cuda {

[[noreturn]] static void throw_no_cuda() { fail(ErrorCode::NoDevice, "this build of Ewaldine has no CUDA support"); }
std::unique_ptr<DeviceQueue> make_queue(const PlanOptions& /*options*/) { throw_no_cuda(); }
std::unique_ptr<batch::BatchBackend> make_batch_backend(int /*device*/) { throw_no_cuda(); }
std::unique_ptr<BenchmarkSystem> make_benchmark_system(const BenchmarkSystemOptions& /*options*/) { throw_no_cuda(); }
std::vector<double> download(const ConstView& /*view*/, int /*components*/, void* /*stream*/) { throw_no_cuda(); }
std::shared_ptr<void> make_stream_for_device(int /*device*/) { throw_no_cuda(); }
std::vector<DeviceInfo> devices() { return {}; }

}  // namespace cuda
#endif

Device Device::parse(std::string_view text) {
    if (text == "cpu") return cpu();
    if (text == "cuda") return cuda();
    constexpr std::string_view kPrefix = "cuda:";
    if (text.starts_with(kPrefix)) {
        int index = -1;
        const char* end = text.data() + text.size();
        if (std::from_chars(text.data() + kPrefix.size(), end, index).ptr == end && index >= 0) return cuda(index);
    }
    fail(ErrorCode::InvalidInput, "the device must be 'cpu', 'cuda' or 'cuda:N', not '", text, "'");
}

std::string to_string(const Device& device) {
    return device.kind == DeviceKind::Cpu ? "cpu" : concatenate("cuda:", device.index);
}

std::vector<DeviceInfo> devices() {
    std::vector<DeviceInfo> all = cuda::devices();
    all.insert(all.begin(), cpu::get_device_info());
    return all;
}

const char* version() { return EWALDINE_VERSION; }

std::unique_ptr<DeviceQueue> make_queue(const Device& device, const PlanOptions& options) {
    return device.kind == DeviceKind::Cpu ? cpu::make_queue(options) : cuda::make_queue(options);
}

std::unique_ptr<batch::BatchBackend> make_batch_backend(const Device& device) {
    return device.kind == DeviceKind::Cpu ? cpu::make_batch_backend() : cuda::make_batch_backend(device.index);
}

std::shared_ptr<void> make_stream_for_device(const Device& device) {
    return device.kind == DeviceKind::Cpu ? nullptr : cuda::make_stream_for_device(device.index);
}

std::unique_ptr<BenchmarkSystem> make_benchmark_system(const BenchmarkSystemOptions& options) {
    return options.device.kind == DeviceKind::Cpu ? cpu::make_benchmark_system(options)
                                                  : cuda::make_benchmark_system(options);
}

ParallelFor make_parallel_for(std::size_t atoms, int threads) {
    constexpr std::size_t kMinParallelAtomCount = 30'000;
    if (atoms < kMinParallelAtomCount) return serial_for;
    return [executor = cpu::ParallelExecutor::create_for_work(static_cast<double>(atoms), threads)](
               int count, const std::function<void(int)>& task) {
        executor.for_each(count, [&](int index, int) { task(index); });
    };
}

void validate(const Atoms& atoms) {
    const std::size_t count = atoms.positions.count;
    require(atoms.states.empty() || atoms.charges.data == nullptr, "pass either charges or charge states, not both");
    check_count(atoms.states.size(), kMaxStates, "charge states");
    for (const ConstView& charges : get_charge_sets(atoms)) {
        require(charges.count == count, "there are ", count, " positions but ", charges.count, " charges");
    }
    check_count(count, kMaxAtoms, "atoms");
    require(count == 0 || atoms.positions.data != nullptr, "the positions are null");
    check_input_layout({"positions", atoms.positions, 3});
    for (const ConstView& charges : get_charge_sets(atoms)) {
        require(count == 0 || charges.data != nullptr, "the charges are null");
        check_input_layout({"charges", charges});
    }
}

void validate_probes(const ConstView& probes) {
    check_count(probes.count, kMaxAtoms, "probes");
    require(probes.count == 0 || probes.data != nullptr, "the probes are null");
    check_input_layout({"probes", probes, 3});
}

ConstView on_host(const ConstView& array, int components, void* stream, std::vector<double>& storage) {
    if (array.device.kind == DeviceKind::Cpu) return array;
    storage = cuda::download(array, components, stream);
    return scalars(storage.data(), array.count, components);
}

HostAtoms::HostAtoms(const Atoms& atoms, void* stream) {
    validate(atoms);
    atoms_.positions = on_host(atoms.positions, 3, stream, copies_.emplace_back());
    atoms_.charges = on_host(atoms.charges, 1, stream, copies_.emplace_back());
    for (const ConstView& charges : atoms.states)
        states_.push_back(on_host(charges, 1, stream, copies_.emplace_back()));
    atoms_.states = states_;
}

}  // namespace ewaldine
