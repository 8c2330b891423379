// The CPU's real-space back ends.
#pragma once

#include "backend/device_queue.hpp"
#include "cpu/runtime/parallel_executor.hpp"

namespace ewaldine::cpu {

std::unique_ptr<PairBackend> make_pair_backend(const SharedExecutor& executor, Precision precision);

std::unique_ptr<LennardJonesBackend> make_lennard_jones_backend(const SharedExecutor& executor,
                                                                const LennardJonesSetup& setup, Precision precision);

}  // namespace ewaldine::cpu
