// Parameters that are as accurate as an engine's own.
#include <limits>

#include "core/access.hpp"
#include "core/fail.hpp"
#include "ewaldine/tune.hpp"
#include "math/split.hpp"
#include "parameters/choose.hpp"
#include "parameters/grid_size_sequence.hpp"
#include "plan/config.hpp"
#include "plan/devices.hpp"

namespace ewaldine {
namespace {

/// The initial target, as a fraction of the rival's modelled error. At usual tolerances, neutral molecules cancel up to
/// twice as much of a B-spline's error as of a prolate window's. With this value the first candidate then passes.
constexpr double kInitialErrorFraction = 0.45;
constexpr double kReferenceErrorFraction = 0.01;
constexpr int kMaxRefinements = 6;

/// Finds parameters whose modelled mesh error is a given fraction of the rival's.
class AccuracyMatcher {
public:
    AccuracyMatcher(const Parameters& rival, const Cell& cell, std::size_t atoms, const PlanOptions& options,
                    double strain)
        : rival_(rival),
          lattice_(cell.vectors()),
          atoms_(static_cast<double>(std::max<std::size_t>(atoms, 1))),
          costs_(options.device.kind, options.precision),
          grids_(lattice_, costs_),
          strain_(strain) {}

    /// Returns the rival's parameters if no others qualify.
    Parameters find_cheapest(double error_fraction) {
        const GridAxes axes = make_grid_axes(lattice_, rival_.grid);
        const auto is_better = [&](const Window& window, const Grid& grid) {
            return std::ranges::all_of(std::array{1 + strain_, 1.0, 1 - strain_}, [&](double stretch) {
                const double candidate_error = predict_error(window, grid.axes, stretch);
                return std::isfinite(candidate_error) &&
                       candidate_error <= error_fraction * predict_error(rival_.window, axes, stretch);
            });
        };
        Parameters best = rival_;
        std::pair min_cost_and_error{std::numeric_limits<double>::infinity(), 0.0};
        for (int order = 4; order <= kMaxOrder && atoms_ * costs_.get_atom_cost(order) < min_cost_and_error.first;
             ++order) {
            for (const double shape : {1.2, 1.3, 1.45, 1.6}) {
                const Window window{WindowKind::Prolate, order, 2, shape};
                for (std::size_t grid_index = 0; const Grid* grid = grids_.at(grid_index); ++grid_index) {
                    const double cost = grid->cost + atoms_ * costs_.get_atom_cost(order);
                    if (cost > min_cost_and_error.first) break;
                    if (!is_better(window, *grid)) continue;
                    if (const std::pair cost_and_error{cost, predict_error(window, grid->axes, 1)};
                        cost_and_error < min_cost_and_error) {
                        min_cost_and_error = cost_and_error;
                        best = {rival_.split, window, grid->size};
                    }
                    break;
                }
            }
        }
        return best;
    }

private:
    [[nodiscard]] double predict_error(const Window& window, const GridAxes& axes, double stretch) const {
        // This cutoff makes the truncation error negligible, which isolates the mesh's error.
        Split split = rival_.split;
        split.cutoff = 10 / split.alpha;
        // Even in a dilute system, charges are clustered in molecules.
        const double spacing = std::min(std::cbrt(lattice_.volume / atoms_), 1 / split.alpha);
        return ErrorModel::get(split, window)->error(split, axes, {spacing, 1, 1}, stretch);
    }

    Parameters rival_;
    Lattice lattice_;
    double atoms_;
    CostModel costs_;
    GridSizeSequence grids_;
    double strain_;
};

/// Measures the error in the mesh's forces, without rounding.
class MeshErrorEstimator {
public:
    MeshErrorEstimator(const Atoms& atoms, const Cell& cell, const Parameters& reference, const PlanOptions& options)
        : atoms_(atoms),
          plan_(cell, reference,
                {.device = options.device,
                 .coulomb_constant = 1,
                 .threads = options.threads,
                 .stream = options.stream,
                 .thread_pool = options.thread_pool}),
          expected_(compute_forces()) {
        for (std::size_t i = 0; i < atoms.charges.count; ++i)
            min_squared_error_ += square(square(load(atoms.charges, static_cast<std::ptrdiff_t>(i))));
        min_squared_error_ *=
            square(1e-11 * std::pow(reference.split.alpha, get_inverse_power(reference.split.interaction) + 1));
    }

    /// Clamped from below, since in a symmetric crystal the difference may be rounding error only.
    double measure_squared_error(const Parameters& parameters) {
        plan_.set_parameters(parameters);
        const std::vector<double> actual = compute_forces();
        double sum = 0;
        for (std::size_t k = 0; k < actual.size(); ++k) sum += square(actual[k] - expected_[k]);
        return std::max(sum, min_squared_error_);
    }

private:
    std::vector<double> compute_forces() {
        std::vector<double> actual(3 * atoms_.positions.count);
        plan_.compute(
            atoms_, {.forces = vectors(actual.data(), atoms_.positions.count), .energy = false, .terms = Terms::Mesh});
        return actual;
    }

    Atoms atoms_;
    Plan plan_;
    std::vector<double> expected_;
    double min_squared_error_ = 0;
};

}  // namespace

Parameters match_accuracy(const Atoms& atoms, const Cell& cell, const Parameters& rival,
                          const PlanOptions& plan_options, double strain) {
    rival.validate();
    validate(plan_options);
    require(
        rival.split.kind == SplitKind::Erfc && !rival.promise && !rival.slab && !cell.open_axis(),
        "rival must have the erfc split, no promise and no slab, and the cell must be periodic along all three axes");
    require(atoms.states.empty(), "match_accuracy takes one set of charges, not ", atoms.states.size(),
            " charge states");
    require_strain(strain);
    const HostAtoms host(atoms, plan_options.stream);
    AccuracyMatcher matcher(rival, cell, atoms.positions.count, plan_options, strain);
    MeshErrorEstimator estimator(host.atoms(), cell, matcher.find_cheapest(kReferenceErrorFraction), plan_options);
    const double rival_error = estimator.measure_squared_error(rival);
    for (int halvings = 0; halvings < kMaxRefinements; ++halvings) {
        const Parameters candidate = matcher.find_cheapest(std::ldexp(kInitialErrorFraction, -halvings));
        if (estimator.measure_squared_error(candidate) <= rival_error) return candidate;
    }
    return rival;
}

}  // namespace ewaldine
