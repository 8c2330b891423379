#include "plan/accuracy_check.hpp"

#include "parameters/choose.hpp"
#include "parameters/grid_size_sequence.hpp"
#include "parameters/rounding.hpp"
#include "parameters/slab.hpp"
#include "plan/atom_sample.hpp"
#include "plan/devices.hpp"
#include "plan/error_estimator.hpp"

namespace ewaldine {
namespace {

/// The tolerance over the reference's. Even a reference that misses its own by a factor of 10 then shifts a
/// measurement by no more than a fifth of the tolerance.
constexpr double kReferenceAdvantage = 50;

/// A cutoff of more spacings than this serves a smooth potential, and a measurement would cost far more than that does.
constexpr double kMaxMeasuredCutoff = 10;

constexpr int kMaxAttempts = 8;

/// Each step of a refinement multiplies the number of grid points by this.
constexpr double kRefinementFactor = 1.5;
/// A step that leaves more than this fraction of the error has reached the split's own.
constexpr double kMinImprovement = 0.9;

bool is_measurable(const SystemStatistics& statistics, const Parameters& parameters) {
    return parameters.promise->tolerance >= kReferenceAdvantage * kMinDoubleTolerance &&
           parameters.split.cutoff <= kMaxMeasuredCutoff * statistics.spacing();
}

/// The error that leaves room for a strain, and for similar configurations.
double get_target_error(const Parameters& parameters) { return parameters.promise->tolerance / kStrainAllowance; }

/// If single precision's rounding is what exceeds `limit`, changes the promise to need double precision.
double measure_in_sufficient_precision(ErrorEstimator& estimator, Parameters& parameters, const Cell& cell,
                                       Precision precision, double limit) {
    precision = select_working_precision(parameters, cell, precision, true);
    const double error = get_largest_error(estimator.measure(parameters, precision));
    if (error <= limit || precision == Precision::Double) return error;
    const double unrounded = get_largest_error(estimator.measure(parameters, Precision::Double));
    if (square(error) - square(unrounded) <= square(limit) / 2) return error;
    require_double_precision(*parameters.promise);
    return unrounded;
}

/// Raises the margin until the measured error is within the target.
Parameters choose_measured(const Atoms& atoms, const SystemStatistics& statistics, const Cell& cell,
                           const ChooseOptions& options, Parameters parameters) {
    const double first_margin = parameters.promise->margin;
    const double target = get_target_error(parameters);
    const PlanOptions plan_options{.exclusions = options.exclusions, .threads = options.threads};
    ErrorEstimator estimator(atoms, cell, plan_options, statistics, options.tolerance / kReferenceAdvantage);
    for (int attempt = 1;; ++attempt) {
        const double error = measure_in_sufficient_precision(estimator, parameters, cell, options.precision, target);
        if (error <= target) return parameters;
        try {
            if (attempt == kMaxAttempts) {
                fail(ErrorCode::LimitExceeded, "the measured error stays at ", error,
                     ", which exceeds tolerance = ", options.tolerance);
            }
            // A little more than the measurement asks for saves attempts.
            parameters = choose(statistics, cell, options, 1.25 * parameters.promise->margin * error / target);
        } catch (const Error&) {
            if (error <= options.tolerance) return parameters;
            throw;
        }
        estimator.tighten_reference(options.tolerance / kReferenceAdvantage * first_margin /
                                    parameters.promise->margin);
    }
}

double model_error(const SystemStatistics& statistics, const Parameters& parameters, const Lattice& grid_basis) {
    return ErrorModel::get(parameters.split, parameters.window)
        ->error(parameters.split, make_grid_axes(grid_basis, parameters.grid),
                get_charge_statistics(statistics, parameters.split.cutoff));
}

/// The next finer grid, with a window that is one point wider. Empty at the limit of grid sizes.
std::optional<Parameters> refine_once(const SystemStatistics& statistics, const PlanConfig& config,
                                      Parameters parameters) {
    const auto count_points = [](const Int3& grid) { return 1.0 * grid[0] * grid[1] * grid[2]; };
    const double min_points = kRefinementFactor * count_points(parameters.grid);
    const CostModel costs(config.options.device.kind, config.precision);
    GridSizeSequence grid_sizes(config.grid_basis, costs);
    std::size_t index = 0;
    while (grid_sizes.at(index) != nullptr && count_points(grid_sizes.at(index)->size) < min_points) ++index;
    if (grid_sizes.at(index) == nullptr) return std::nullopt;
    parameters.grid = grid_sizes.at(index)->size;
    parameters.window = {WindowKind::Prolate, std::min(parameters.window.order + 1, kMaxOrder),
                         std::max(parameters.window.smoothness, 2), kDefaultWindowShape};
    // A later change of the cell then finds a grid of this quality.
    parameters.promise->margin = parameters.promise->tolerance / model_error(statistics, parameters, config.grid_basis);
    return parameters;
}

/// The same mesh, with `statistics` in its promise.
Parameters update_promise(const SystemStatistics& statistics, const PlanConfig& config, bool has_pairs) {
    Parameters parameters = config.parameters;
    const Promise& old = *config.parameters.promise;
    Promise& promise = parameters.promise.emplace(make_promise(
        statistics, make_periodic_cell(config.cell, parameters.slab), parameters.split.cutoff, old.tolerance));
    promise.cell = old.cell;  // It defines the grid's axes.
    promise.margin = old.margin;
    promise.strain = old.strain;
    promise.measured = old.measured;
    // An engine with its own pair kernel need not have told the plan its exclusions.
    if (!has_pairs) promise.force = 0;
    return parameters;
}

}  // namespace

Parameters choose_checked(const Atoms& atoms, const SystemStatistics& statistics, const Cell& cell,
                          const ChooseOptions& options) {
    const double margin = get_margin(statistics);
    Parameters parameters = choose(statistics, cell, options, margin);
    const bool needs_measurement = !is_margin_sufficient(statistics) && statistics.get_charged_count() > 0;
    if (needs_measurement) {
        std::optional<Parameters> measured;
        try {
            if (is_measurable(statistics, parameters))
                measured = choose_measured(atoms, statistics, cell, options, parameters);
        } catch (const Error& error) {
            // Charges at one point have no whole sum without exclusions that only the plan may know.
            if (error.code() != ErrorCode::InvalidInput) throw;
        }
        parameters = measured ? *measured : choose(statistics, cell, options, std::max(margin, kOrderedMargin));
    }
    const AtomSample sample(atoms, nullptr);
    parameters.promise->fingerprint = needs_measurement || statistics.depends_on_exclusions()
                                          ? sample.compute_fingerprint(options.precision, options.exclusions.size())
                                          : sample.compute_fingerprint();
    return parameters;
}

CheckResult check_config(const PlanConfig& config, const Atoms& atoms, const CheckOptions& options) {
    const Promise& promise = *config.parameters.promise;
    const Interaction interaction = config.parameters.split.interaction;
    PlanOptions plan_options = config.options;
    plan_options.exclusions = options.exclusions;
    // A thread pool's owner does not expect OpenMP's threads.
    const SystemStatistics statistics(
        atoms, config.cell, interaction, options.exclusions,
        make_parallel_for(atoms.positions.count, plan_options.thread_pool.start != nullptr ? 1 : plan_options.threads));
    if (statistics.get_charged_count() == 0) return {0, false, config.parameters};

    const Parameters updated = update_promise(statistics, config, options.has_pairs);
    bool needs_double = select_working_precision(updated, config.cell, config.precision, true) != config.precision;
    const bool is_modelled = is_margin_sufficient(statistics);
    const double margin = is_modelled ? get_margin(statistics) : kOrderedMargin;
    // It is within the tolerance for chosen parameters under any strain that keeps their grid.
    const auto bound_error = [&](const Parameters& parameters) {
        return model_error(statistics, parameters, config.grid_basis) * margin / kStrainAllowance;
    };
    CheckResult result{bound_error(updated), false, config.parameters};
    std::function<double(Parameters&)> estimate_error = bound_error;

    std::optional<ErrorEstimator> estimator;
    if (is_measurable(statistics, updated) && (!is_modelled || needs_double || result.error > promise.tolerance)) {
        estimator.emplace(atoms, config.cell, plan_options, statistics, promise.tolerance / kReferenceAdvantage);
        // Without the pair term, the rounding of close pairs must not count.
        const Precision precision =
            options.has_pairs || !statistics.depends_on_exclusions() ? config.precision : Precision::Double;
        result = {get_largest_error(estimator->measure(config.parameters, precision)), true, config.parameters};
        needs_double &= precision != config.precision;  // A measurement overrules the model of rounding.
        estimate_error = [&, precision](Parameters& parameters) {
            return measure_in_sufficient_precision(*estimator, parameters, config.cell, precision,
                                                   get_target_error(parameters));
        };
    }
    if (!options.may_refine || (result.error <= promise.tolerance && !needs_double)) return result;

    result.parameters = updated;
    result.error = estimate_error(result.parameters);
    for (int attempt = 0; result.error > get_target_error(updated) && attempt < kMaxAttempts; ++attempt) {
        std::optional<Parameters> finer = refine_once(statistics, config, result.parameters);
        const double error = finer ? estimate_error(*finer) : HUGE_VAL;
        const bool reaches_tolerance = error <= promise.tolerance && result.error > promise.tolerance;
        if (error > kMinImprovement * result.error && !reaches_tolerance) break;
        result = {error, result.has_measured, *finer};
    }
    return result;
}

}  // namespace ewaldine
