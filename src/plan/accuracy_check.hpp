// Checks parameters against their tolerance on given atoms: by the error model where its margin suffices, and by
// measurement elsewhere. The atoms are in host memory.
#pragma once

#include "plan/config.hpp"

namespace ewaldine {

class SystemStatistics;

/// The cheapest parameters that keep the tolerance on the surveyed atoms.
Parameters choose_checked(const Atoms& atoms, const SystemStatistics& statistics, const Cell& cell,
                          const ChooseOptions& options);

struct CheckResult {
    double error;  ///< The largest of Errors' four, with `parameters`. NaN if it cannot be estimated.
    bool has_measured;
    Parameters parameters;
};

struct CheckOptions {
    std::span<const Exclusion> exclusions = {};
    bool has_pairs;  ///< Whether the plan's calls compute the pair term, whose rounding then counts.
    /// If the tolerance is exceeded, returns a finer grid and window, or a promise that needs double precision.
    bool may_refine;
};

/// The setting's parameters must have a promise. Throws if the atoms are invalid.
CheckResult check_config(const PlanConfig& config, const Atoms& atoms, const CheckOptions& options);

}  // namespace ewaldine
