#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/charge_states.hpp"
#include "plan/check_schedule.hpp"
#include "plan/config.hpp"
#include "plan/lennard_jones_pipeline.hpp"

namespace ewaldine {

struct Plan::State : PlanConfig {
    State(const Cell& first_cell, const Parameters& first_parameters, const PlanOptions& plan_options);

    /// Changes nothing if it throws. Returns whether the back end took a new split, grid or window.
    bool configure(const Cell& new_cell, const Parameters& requested);

    /// The list is as long as the highest index, so it is built only once that is known to be in range.
    void prepare_exclusions(std::size_t atoms);

    /// Back end 0 is the plan's. The others have grids of their own, and are made when they are first needed.
    Backend& get_backend(int charge_state);

    /// The pipeline of a whole call.
    void run(const ComputeArgs& args, const PassState& pass);

    /// Calls visit(NeighbourListControl&) for each neighbour list that exists.
    void for_each_neighbour_list(const auto& visit) {
        visit(backend.pairs->get_neighbour_list());
        for (auto& [charge_state, sibling] : state_backends) visit(sibling.pairs->get_neighbour_list());
        if (lennard_jones && lennard_jones->get_neighbour_list() != nullptr)
            visit(*lennard_jones->get_neighbour_list());
    }

    /// Makes `args` the call whose result `wait` returns.
    void set_pending(const ComputeArgs& args) {
        pending = args;
        is_result_lost = false;
    }

    /// Counts a call that is about to run, and checks its atoms if a check is due and they can be read.
    void monitor_call(const Atoms& atoms, const Request& request);
    /// Checks the atoms of the last call on the device, if a check is due. The stream must be idle.
    void monitor_finished_calls(bool may_refine);
    /// The atoms are in host memory. Sets `estimated_error`, and returns whether it was measured.
    bool check_accuracy(const Atoms& atoms, bool may_refine);

    Backend backend;
    CheckSchedule schedule;
    double estimated_error = NAN;
    bool has_graph = false;                 ///< Whether a graph has been captured with the present mesh.
    bool has_unchecked_calls = false;       ///< Whether the last call's atoms could not be read before it ran.
    std::size_t given_exclusion_count = 0;  ///< Repeats included.
    std::map<int, Backend> state_backends;
    ChargeStates charge_states;
    std::optional<LennardJonesPipeline> lennard_jones;
    std::vector<Exclusion> exclusions;
    Exclusion highest_exclusion;
    bool exclusions_are_new = false;
    bool is_result_lost = false;         ///< Whether a failed call has overwritten the sums of a pending one.
    std::optional<ComputeArgs> pending;  ///< The call whose result `wait` returns.
    std::vector<std::optional<std::size_t>> spread_atoms;  ///< By charge state: how many are left for Stages::gather.
};

}  // namespace ewaldine
