#include "tuning/step_benchmark.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "plan/devices.hpp"

namespace ewaldine {

StepBenchmark::StepBenchmark(const Atoms& atoms, const Cell& cell, const PlanOptions& plan_options,
                             const TimingOptions& options)
    : cell_(cell), plan_options_(plan_options), options_(options) {
    require(atoms.positions.count > 0, "positions must hold at least 1 atom for timing, not 0");
    require(std::isfinite(options.step_length), "step_length must be finite, not ", options.step_length);
    require(options.seconds >= 0, "seconds must be at least 0, not ", options.seconds);
    require(options.sorts >= 0, "sorts must be at least 0, not ", options.sorts);
    const bool graph = options.graph && !plan_options.mixed && !plan_options.time_stages;
    const std::optional<int> axis = cell.open_axis();
    system_ = make_benchmark_system({atoms, plan_options.device, plan_options.precision, options.step_length, graph,
                                     axis ? get_plane_normal(cell.vectors(), *axis) : Vector{}});
    plan_options_.stream = system_->stream();
    plan_options_.monitor_accuracy = false;
}

Timing StepBenchmark::time(const Parameters& parameters) {
    constexpr int kMaxSteps = 50000;
    Plan plan(cell_, parameters, plan_options_);
    const std::size_t states = system_->atoms().states.size();
    const std::vector<double> weights(states, 1 / std::max(1.0, static_cast<double>(states)));
    const Request request{.forces = system_->forces(),
                          .energy = options_.energy_and_virial,
                          .virial = options_.energy_and_virial,
                          .terms = options_.terms,
                          .states = {.weights = weights, .same_atoms_differ = true}};
    const Cell strained(multiply({{{1.0001, 0, 0}, {0, 1.0001, 0}, {0, 0, 1.0001}}}, cell_.vectors()),
                        cell_.periodic());
    bool is_odd_step = false;
    const auto step = [&] {
        is_odd_step = !is_odd_step;
        if (options_.new_cell) plan.set_cell(is_odd_step ? strained : cell_);
        plan.enqueue(system_->atoms(), request);
    };
    step();  // Warm-up: the first step allocates.
    plan.wait();
    const double estimated_step_seconds = std::max(system_->time(1, step).mean(), 1e-6);
    const int steps = static_cast<int>(std::clamp(options_.seconds / estimated_step_seconds, 2.0, 1.0 * kMaxSteps));
    const std::size_t initial_sort_count = plan.statistics().sorts;
    BenchmarkSystem::TimingSample total;
    Statistics statistics;
    do {
        const BenchmarkSystem::TimingSample sample = system_->time(std::max(steps, total.steps / 4), step);
        total = {total.seconds + sample.seconds, total.steps + sample.steps};
        plan.wait();
        statistics = plan.statistics();
        statistics.sorts -= initial_sort_count;
    } while (std::cmp_less(statistics.sorts, options_.sorts) && total.steps < kMaxSteps);
    return {total.mean(), total.steps, statistics};
}

Timing time_step(const Atoms& atoms, const Cell& cell, const Parameters& parameters, const PlanOptions& plan_options,
                 const TimingOptions& options) {
    const HostAtoms host(atoms, plan_options.stream);
    return StepBenchmark(host.atoms(), cell, plan_options, options).time(parameters);
}

}  // namespace ewaldine
