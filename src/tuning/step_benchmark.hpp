#pragma once

#include <memory>

#include "backend/benchmark_system.hpp"
#include "ewaldine/tune.hpp"

namespace ewaldine {

/// Times any parameters on one set of moving atoms.
class StepBenchmark {
public:
    /// The atoms are in host memory.
    StepBenchmark(const Atoms& atoms, const Cell& cell, const PlanOptions& plan_options, const TimingOptions& options);

    /// Creates a plan with `parameters`, and measures its mean time per step.
    Timing time(const Parameters& parameters);

private:
    Cell cell_;
    PlanOptions plan_options_;
    TimingOptions options_;
    std::unique_ptr<BenchmarkSystem> system_;
};

}  // namespace ewaldine
