#include "ewaldine/plan.hpp"

#include <algorithm>
#include <utility>

#include "backend/assemble.hpp"
#include "core/fail.hpp"
#include "parameters/choose.hpp"
#include "parameters/slab.hpp"
#include "plan/accuracy_check.hpp"
#include "plan/devices.hpp"
#include "plan/error_estimator.hpp"
#include "plan/state.hpp"

namespace ewaldine {

Plan::Plan(const Cell& cell, const Parameters& parameters, const PlanOptions& options) {
    validate(options);
    state_ = std::make_unique<State>(cell, parameters, options);
    set_exclusions(options.exclusions);
    set_lennard_jones(options.lennard_jones);
}

Plan::Plan(Plan&& other) noexcept = default;
Plan& Plan::operator=(Plan&& other) noexcept = default;
Plan::~Plan() = default;

Result Plan::compute(const Atoms& atoms, const Request& request) {
    Request own_request = request;
    const bool returns = (request.energy || request.virial) && request.device_result == nullptr;
    own_request.may_block |= returns || is_on_host(atoms.positions) || is_on_host(request.forces);
    enqueue(atoms, own_request);
    const ComputeArgs& args = *state_->pending;
    const bool waits = returns || any_input(args, is_on_host) || any_output(args, is_on_host);
    return waits ? wait() : Result{};
}

void Plan::enqueue(const Atoms& atoms, const Request& request) {
    State& state = *state_;
    validate(atoms);
    const std::size_t count = atoms.positions.count;
    const bool has_lennard_jones = state.lennard_jones.has_value();
    ComputeArgs args = state.make_compute_args(atoms, count, request, has_lennard_jones);
    const Parameters previous_parameters = state.parameters;
    state.monitor_call(atoms, request);
    if (state.parameters != previous_parameters)
        args = state.make_compute_args(atoms, count, request, has_lennard_jones);
    if (count == 0) {
        args.energy = args.virial = false;
    } else {
        state.prepare_exclusions(count);
    }
    if (has_lennard_jones && has(request.terms, Terms::LennardJones))
        state.lennard_jones->prepare(state, state.backend, state.exclusions, atoms);
    state.spread_atoms.clear();
    state.is_result_lost |= state.pending && state.pending->has_sums() && state.pending->device_result == nullptr;
    state.pending.reset();
    state.backend.run(
        args, [&state](const ComputeArgs& device_args, const PassState& pass) { state.run(device_args, pass); });
    state.set_pending(args);
}

Result Plan::wait() {
    const std::optional<ComputeArgs> last = std::exchange(state_->pending, std::nullopt);
    const bool is_result_lost = std::exchange(state_->is_result_lost, false);
    const Sums sums = state_->backend.queue->wait();
    require(!is_result_lost, "a failed call overwrote the result of the last successful enqueue; enqueue it again");
    state_->for_each_neighbour_list([](NeighbourListControl& list) { list.grow_if_overflowed(); });
    if (state_->spread_atoms.empty()) state_->monitor_finished_calls(true);
    return last ? assemble(*last, sums) : Result{};
}

bool Plan::ready() const { return state_->backend.queue->is_idle(); }

std::unique_ptr<Fence> Plan::record_fence() const { return state_->backend.queue->record_fence(); }

bool Plan::is_capturing_graph() const { return state_->backend.queue->is_capturing_graph(); }

void Plan::set_stream(void* stream) {
    state_->backend.queue->set_stream(stream);
    state_->options.stream = stream;
}

bool Plan::set_cell(const Cell& cell) { return state_->configure(cell, state_->parameters); }

void Plan::set_parameters(const Parameters& parameters) {
    if (parameters == state_->parameters) return;
    require(!state_->lennard_jones || parameters.split.interaction == Interaction::Coulomb,
            "a plan with lennard_jones needs parameters with interaction = Coulomb");
    state_->configure(state_->cell, parameters);
    state_->schedule = {};
    state_->estimated_error = NAN;
    state_->has_unchecked_calls = false;
}

void Plan::set_exclusions(std::span<const Exclusion> exclusions) {
    state_->exclusions = canonicalize_exclusions(exclusions);
    if (!exclusions.empty()) state_->highest_exclusion = std::ranges::max(state_->exclusions, {}, &Exclusion::j);
    state_->exclusions_are_new = true;
    state_->given_exclusion_count = exclusions.size();
    state_->schedule.report_change();
    state_->charge_states.invalidate_cache();
    if (state_->lennard_jones) state_->lennard_jones->invalidate_backend();
    state_->backend.queue->invalidate_graphs(PlanChange::Other);
}

void Plan::set_lennard_jones(const std::optional<LennardJones>& lennard_jones) {
    std::optional<LennardJonesPipeline> pipeline;
    if (lennard_jones) pipeline.emplace(*lennard_jones, *state_);
    state_->backend.queue->invalidate_graphs(PlanChange::Other);
    state_->lennard_jones = std::move(pipeline);
}

void Plan::reset_neighbour_lists() {
    state_->for_each_neighbour_list([](NeighbourListControl& list) { list.reset(); });
    state_->backend.mesh->reset_sort();
    for (auto& [charge_state, sibling] : state_->state_backends) sibling.mesh->reset_sort();
    if (state_->lennard_jones) state_->lennard_jones->reset_mesh_sort();
    state_->schedule = {};
}

Errors Plan::estimate_error(const Atoms& atoms) {
    PlanOptions options = state_->options;
    options.exclusions = state_->exclusions;
    const HostAtoms host(atoms, options.stream);
    const double expected = parameters().promise ? parameters().promise->tolerance : kDefaultTolerance;
    const SystemStatistics statistics(host.atoms(), cell(), parameters().split.interaction, options.exclusions);
    ErrorEstimator estimator(host.atoms(), cell(), options, statistics, kPreciseReferenceFraction * expected);
    // Measuring on this plan would overwrite a result that `wait` has yet to return.
    options.precision = precision();
    options.monitor_accuracy = false;
    Plan duplicate(cell(), without_skin(parameters()), options);
    return estimator.measure_precisely(duplicate);
}

double Plan::check_accuracy(const Atoms& atoms) {
    require(parameters().promise.has_value(),
            "check_accuracy needs parameters from a tolerance; estimate_error measures explicit ones");
    const HostAtoms host(atoms, state_->options.stream);
    const bool has_measured = state_->check_accuracy(host.atoms(), true);
    state_->schedule.record_check(*state_, host.atoms(), has_measured);
    return state_->estimated_error;
}

const Cell& Plan::cell() const { return state_->cell; }
const Parameters& Plan::parameters() const { return state_->parameters; }
Device Plan::device() const { return state_->options.device; }
Precision Plan::precision() const { return state_->backend.precision; }

Statistics Plan::statistics() const {
    Statistics statistics = state_->backend.queue->get_statistics();
    statistics.sorts = state_->backend.mesh->get_sort_count();
    statistics.list_builds = state_->backend.pairs->get_neighbour_list().get_build_count();
    if (const NeighbourListControl* list =
            state_->lennard_jones ? state_->lennard_jones->get_neighbour_list() : nullptr)
        statistics.lennard_jones_list_builds = list->get_build_count();
    state_->monitor_finished_calls(false);
    statistics.estimated_error = state_->estimated_error;
    return statistics;
}

Parameters choose_parameters(const Atoms& atoms, const Cell& cell, const ChooseOptions& options) {
    validate(options);
    validate_probes(options.probes);
    const HostAtoms host(atoms, nullptr);
    const SystemStatistics statistics(host.atoms(), cell, options.interaction, options.exclusions,
                                      make_parallel_for(atoms.positions.count, options.threads));
    ChooseOptions choice = options;
    if (const std::optional<int> axis = cell.open_axis();
        axis && !options.thickness && options.probes.data != nullptr) {
        Extent extent;
        std::vector<double> copy;
        for (const ConstView& points : {host.atoms().positions, on_host(options.probes, 3, nullptr, copy)})
            extent.add(points, get_plane_normal(cell.vectors(), *axis));
        choice.thickness = get_default_thickness(statistics, extent.thickness());
    }
    return choose_checked(host.atoms(), statistics, cell, choice);
}

}  // namespace ewaldine
