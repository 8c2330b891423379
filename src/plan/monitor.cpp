// The part of a plan that keeps its tolerance while the atoms change.
#include "parameters/error_model.hpp"
#include "plan/accuracy_check.hpp"
#include "plan/devices.hpp"
#include "plan/state.hpp"

namespace ewaldine {
namespace {

/// A check that the caller did not ask for must not fail a call, which reports bad input itself.
void check_without_throwing(auto& state, const Atoms& atoms, bool may_refine) {
    bool has_measured = true;
    try {
        has_measured = state.check_accuracy(atoms, may_refine);
    } catch (const Error&) {
        state.estimated_error = NAN;
    }
    state.schedule.record_check(state, atoms, has_measured);
}

}  // namespace

bool Plan::State::check_accuracy(const Atoms& atoms, bool may_refine) {
    const CheckResult result = check_config(*this, atoms, {exclusions, schedule.has_pairs(), may_refine});
    if (result.parameters != parameters) configure(cell, result.parameters);
    estimated_error = result.error;
    return result.has_measured;
}

void Plan::State::monitor_call(const Atoms& atoms, const Request& request) {
    if (!options.monitor_accuracy || !parameters.promise || atoms.positions.count == 0) return;
    const bool is_gpu = options.device.kind != DeviceKind::Cpu;
    schedule.count_call(*this, atoms.positions.count, has(request.terms, Terms::Pairs));
    // A new mesh would make the graph stale.
    has_graph = has_graph || (is_gpu && backend.queue->is_capturing_graph());
    has_unchecked_calls = is_gpu && (has_graph || !(request.may_block || options.mixed) ||
                                     request.signals.positions_ready != nullptr || request.device_cell.data != nullptr);
    if (has_unchecked_calls) return;
    // Earlier work on the stream may still be writing pinned arrays.
    if (is_on_host(atoms.positions) || is_on_host(get_charge_sets(atoms).front())) backend.queue->synchronize();
    const bool had_baseline = schedule.has_baseline();
    if (schedule.is_due(*this, atoms, given_exclusion_count)) {
        check_without_throwing(*this, HostAtoms(atoms, options.stream).atoms(), true);
    } else if (!had_baseline) {
        estimated_error = parameters.promise->tolerance / (parameters.promise->measured ? 1 : kStrainAllowance);
    }
}

void Plan::State::monitor_finished_calls(bool may_refine) {
    // Replays are not counted, so with a graph the estimate is made whenever it is asked for.
    if (!has_unchecked_calls || (has_graph ? may_refine : !schedule.is_due_unseen())) return;
    SpreadAtoms spread = backend.mesh->download_spread_atoms();
    if (spread.charges.empty()) return;
    // A slab fills under half of its grid's height, so its atoms are nearest to each other within one image.
    const Vector first = spread.fractions.front();
    const int open_axis = parameters.slab ? parameters.slab->axis : -1;
    for (Vector& point : spread.fractions) {
        if (open_axis >= 0) point[open_axis] -= std::rint(point[open_axis] - first[open_axis]);
        point = grid_basis.cartesian(point);
    }
    const std::size_t count = spread.charges.size();
    check_without_throwing(*this, {vectors(spread.fractions[0].data(), count), scalars(spread.charges.data(), count)},
                           may_refine);
}

}  // namespace ewaldine
