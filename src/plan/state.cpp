#include "plan/state.hpp"

#include <utility>

#include "plan/devices.hpp"
#include "plan/pipeline.hpp"

namespace ewaldine {

Plan::State::State(const Cell& first_cell, const Parameters& first_parameters, const PlanOptions& plan_options)
    : PlanConfig(first_cell, first_parameters, plan_options, nullptr), backend(options, precision) {
    backend.set_parameters(parameters, real_space);
}

bool Plan::State::configure(const Cell& new_cell, const Parameters& requested) {
    const PlanConfig next(new_cell, requested, options, this);
    if (!next.has_same_mesh(*this)) {
        if (next.precision == precision) {
            backend.set_parameters(next.parameters, next.real_space);
        } else {
            Backend sibling = backend.create_sibling(next.precision);
            sibling.set_parameters(next.parameters, next.real_space);
            backend = std::move(sibling);
            exclusions_are_new = true;
            if (lennard_jones) lennard_jones->invalidate_backend();
        }
        state_backends.clear();
        charge_states.invalidate_cache();
        spread_atoms.clear();
        has_graph = has_unchecked_calls = false;
        backend.queue->invalidate_graphs(PlanChange::Other);
    } else if (new_cell != cell) {
        backend.queue->invalidate_graphs(PlanChange::Cell);
    }
    const bool changed = !same_mesh(next.parameters, parameters);
    static_cast<PlanConfig&>(*this) = next;
    return changed;
}

Backend& Plan::State::get_backend(int charge_state) {
    if (charge_state == 0) return backend;
    if (const auto found = state_backends.find(charge_state); found != state_backends.end()) return found->second;
    Backend sibling = backend.create_sibling(backend.precision);
    sibling.set_parameters(parameters, real_space);
    return state_backends.emplace(charge_state, std::move(sibling)).first->second;
}

void Plan::State::run(const ComputeArgs& args, const PassState& call_pass) {
    PassState pass = call_pass;
    if (args.count == 0) return write_zeros(*backend.queue, args);
    check_geometry(*backend.queue, args, pass);
    if (args.has_lennard_jones()) pass.added_forces = lennard_jones->start(*this, *backend.queue, args);
    if (args.atoms.states.empty()) {
        run_pass(backend, args, pass);
    } else {
        charge_states.run(backend, [this]() -> Backend& { return get_backend(1); }, exclusions, args, pass);
    }
    if (args.has_lennard_jones()) lennard_jones->finish(*backend.queue, args, pass);
}

void Plan::State::prepare_exclusions(std::size_t atoms) {
    if (!exclusions.empty()) check_exclusion_indices({&highest_exclusion, 1}, atoms);
    if (exclusions_are_new) backend.pairs->set_exclusions(ExclusionList(exclusions));
    exclusions_are_new = false;
}

}  // namespace ewaldine
