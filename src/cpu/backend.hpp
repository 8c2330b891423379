#pragma once

#include <memory>

#include "backend/benchmark_system.hpp"
#include "backend/device_queue.hpp"

namespace ewaldine::cpu {

/// Disables the AVX-512 targets for the process if EWALDINE_AVX512=0.
void limit_targets();

std::unique_ptr<DeviceQueue> make_queue(const PlanOptions& options);

std::unique_ptr<BenchmarkSystem> make_benchmark_system(const BenchmarkSystemOptions& options);

DeviceInfo get_device_info();

}  // namespace ewaldine::cpu
