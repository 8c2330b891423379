#include "plan/error_estimator.hpp"

#include <algorithm>

#include "core/access.hpp"
#include "math/split.hpp"
#include "parameters/choose.hpp"

namespace ewaldine {

namespace {

/// Errors add in quadrature, so a reference this much better changes a measurement by under 1%.
constexpr double kMinAdvantage = 10;

/// The part of a difference that double precision's rounding of a value this large cannot explain. A close pair's
/// separation loses up to four digits to the size of the cell.
double subtract_rounding(double actual, double expected) {
    const double excess = std::abs(actual - expected) - 1e-12 * std::abs(expected);
    return excess < 0 ? 0 : excess;
}

}  // namespace

ErrorEstimator::ErrorEstimator(const Atoms& atoms, const Cell& cell, const PlanOptions& options,
                               const SystemStatistics& statistics, double reference_tolerance)
    : cell_(cell), options_(options), statistics_(statistics) {
    options_.precision = Precision::Double;
    options_.lennard_jones.reset();
    options_.mixed = options_.time_stages = options_.monitor_accuracy = false;
    for (const ConstView& charges : get_charge_sets(atoms)) {
        const Atoms one{atoms.positions, charges};
        states_.push_back({one, atoms.states.empty()
                                    ? statistics
                                    : SystemStatistics(one, cell, statistics.interaction(), options.exclusions)});
    }
    tighten_reference(reference_tolerance);
}

Errors ErrorEstimator::measure(const Parameters& parameters, Precision precision) {
    PlanOptions options = options_;
    options.precision = precision;
    Plan plan(cell_, without_skin(parameters), options);
    return measure_states(plan, {});
}

Errors ErrorEstimator::measure_precisely(Plan& plan, const Vector& translation) {
    for (;;) {
        const Errors errors = measure_states(plan, translation);
        const double largest = std::max(errors.force, errors.potential);
        if (largest >= kMinAdvantage * reference_tolerance_ || reference_tolerance_ <= kMinDoubleTolerance)
            return errors;
        tighten_reference(kPreciseReferenceFraction * largest);
    }
}

void ErrorEstimator::tighten_reference(double tolerance) {
    tolerance = std::max(tolerance, kMinDoubleTolerance);
    if (tolerance >= reference_tolerance_) return;
    reference_tolerance_ = tolerance;
    const ChooseOptions choice{
        .tolerance = tolerance, .device = options_.device, .interaction = statistics_.interaction()};
    for (State& state : states_) {
        const double margin = get_margin(state.statistics);
        Plan plan(cell_, without_skin(choose(state.statistics, cell_, choice, margin)), options_);
        evaluate(plan, state.atoms, state.reference);
    }
}

Errors ErrorEstimator::measure_states(Plan& plan, const Vector& translation) {
    ConstView positions = states_.front().atoms.positions;
    std::vector<Vector> moved(translation == Vector{} ? 0 : positions.count);
    for (std::size_t i = 0; i < moved.size(); ++i)
        moved[i] = minus(load_vector(positions, static_cast<std::ptrdiff_t>(i)), scaled(translation, -1));
    if (!moved.empty()) positions = vectors(moved[0].data(), moved.size());
    Errors worst;
    for (const State& state : states_) {
        evaluate(plan, {positions, state.atoms.charges}, trial_);
        const Errors errors = compare(state, trial_);
        for (const auto kind : {&Errors::force, &Errors::potential, &Errors::energy, &Errors::virial})
            worst.*kind = std::max(errors.*kind, worst.*kind);
    }
    return worst;
}

void ErrorEstimator::evaluate(Plan& plan, const Atoms& atoms, Evaluation& evaluation) {
    const std::size_t count = atoms.positions.count;
    evaluation.forces.resize(3 * count);
    evaluation.potentials.resize(count);
    evaluation.result = plan.compute(atoms, {.forces = vectors(evaluation.forces.data(), count),
                                             .potentials = scalars(evaluation.potentials.data(), count),
                                             .virial = true});
}

Errors ErrorEstimator::compare(const State& state, const Evaluation& evaluation) const {
    const auto& [atoms, statistics, reference] = state;
    const double spacing = statistics.spacing();
    const double constant = statistics.interaction() == Interaction::Coulomb ? std::abs(options_.coulomb_constant) : 1;
    const double force_unit =
        constant * statistics.mean_square_charge() / std::pow(spacing, get_inverse_power(statistics.interaction()) + 1);
    if (force_unit == 0) return {};
    double force = 0;
    double potential = 0;
    for (std::size_t i = 0; i < atoms.charges.count; ++i) {
        if (load(atoms.charges, static_cast<std::ptrdiff_t>(i)) == 0) continue;
        for (std::size_t c = 3 * i; c < 3 * i + 3; ++c)
            force += square(subtract_rounding(evaluation.forces[c], reference.forces[c]));
        potential += square(subtract_rounding(evaluation.potentials[i], reference.potentials[i]));
    }
    double virial = 0;
    for (int a = 0; a < 3; ++a) {
        for (int b = 0; b < 3; ++b)
            virial = std::max(virial, subtract_rounding(evaluation.result.virial[a][b], reference.result.virial[a][b]));
    }
    const auto count = static_cast<double>(statistics.get_charged_count());
    const double energy_unit = count * force_unit * spacing;
    return {.force = std::sqrt(force / count) / force_unit,
            .potential = std::sqrt(potential / count * statistics.mean_square_charge()) / (force_unit * spacing),
            .energy = subtract_rounding(evaluation.result.energy, reference.result.energy) / energy_unit,
            .virial = virial / (10 * energy_unit)};
}

}  // namespace ewaldine
