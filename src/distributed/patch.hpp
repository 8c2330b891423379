#pragma once

#include "distributed/collective_check.hpp"
#include "plan/backend.hpp"
#include "plan/config.hpp"

namespace ewaldine::distributed {

/// One rank's or one client's atoms, on the box of the grid that they span. To a back end that box is a small periodic
/// cell of its own, whose edges no stencil crosses.
class Patch {
public:
    explicit Patch(Backend backend) : backend_(std::move(backend)) {}

    /// Checks the atoms, moves the box if they have left it, and spreads their first state. The arrays of `args` must
    /// live until the step's end.
    void load_atoms(const PlanConfig& config, const ComputeArgs& args, CollectiveCheck& check);

    void spread(int state);
    /// Adds the state's contribution to the outputs. The first overwrites them, unless the call accumulates.
    void gather(int state);
    [[nodiscard]] AtomSum sum_charges(int state);
    /// Adds the self and background terms, given all ranks' sum.
    void write_uniform_terms(int state, const AtomSum& total);

    /// Empty while there are no atoms.
    [[nodiscard]] Box box() const { return args_.count > 0 ? box_ : Box{}; }
    [[nodiscard]] BoxArray grid() const;
    [[nodiscard]] bool has_outputs() const { return args_.count > 0 && args_.outputs.any(); }

private:
    ReductionResult wrap_atoms(const PlanConfig& config, bool is_capturing);
    [[nodiscard]] Box compute_bounding_box(const PlanConfig& config) const;
    /// For one state, with the wrapped positions and no outputs.
    [[nodiscard]] ComputeArgs make_state_args(int state) const;
    [[nodiscard]] ComputeArgs attach_outputs(ComputeArgs args, int state, bool first) const;

    Backend backend_;
    Box box_;
    ComputeArgs args_;
    Lattice box_lattice_;
    ConstView wrapped_positions_;
    int steps_since_fit_ = 0;
    int fitted_count_ = 0;
};

}  // namespace ewaldine::distributed
