// When a plan checks its accuracy. It counts calls and reads no clock, so the same calls give the same checks.
#pragma once

#include "plan/atom_sample.hpp"
#include "plan/config.hpp"

namespace ewaldine {

/// A token bucket: each call earns a fraction of its own modelled time, and each check spends its modelled time.
class CheckSchedule {
public:
    /// Counts a call on `atom_count` atoms.
    void count_call(const PlanConfig& config, std::size_t atom_count, bool has_pairs);

    /// Whether to check the atoms of the counted call, which it may read. `exclusion_count` is the length of the list
    /// that the plan was given.
    bool is_due(const PlanConfig& config, const Atoms& atoms, std::size_t exclusion_count);
    /// Whether to check after calls whose atoms could not be read.
    [[nodiscard]] bool is_due_unseen() const;

    /// `has_measured` tells which kind of check it was; the next is expected to be of the same kind.
    void record_check(const PlanConfig& config, const Atoms& atoms, bool has_measured);

    /// Treats the next call like a jump of the atoms, after a change that a sample cannot show.
    void report_change() { has_unsampled_change_ = true; }

    /// Whether the last counted call had the pair term.
    [[nodiscard]] bool has_pairs() const { return has_pairs_; }
    /// Whether any atoms have been checked, or recognised as those that the parameters were chosen on.
    [[nodiscard]] bool has_baseline() const { return baseline_lattice_.has_value(); }

private:
    /// In calls.
    [[nodiscard]] double get_check_cost() const;
    void set_baseline(const PlanConfig& config, const AtomSample& sample, bool needs_measurement);

    double atom_count_ = 0;
    bool has_pairs_ = true;
    double call_seconds_ = 1;
    double spent_ = 0;  ///< The calls' worth of checks that later calls have not yet earned.
    double calls_since_check_ = 0;
    double next_sample_call_ = 0;
    bool needs_measurement_ = false;
    bool has_unsampled_change_ = false;
    bool has_checked_pairs_ = false;
    AtomSample baseline_;
    std::optional<Lattice> baseline_lattice_;
};

/// The steps between checks of a mesh that `rank_count` ranks share. Atoms change ranks, so samples cannot follow them.
double get_distributed_check_interval(const PlanConfig& config, std::size_t atom_count, bool has_measured,
                                      int rank_count);

}  // namespace ewaldine
