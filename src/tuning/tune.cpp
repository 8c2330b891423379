// Measures the error of candidates in order of modelled cost, and calibrates the error model with each measurement.
// The cheapest candidates that meet the tolerance are then timed.
#include <algorithm>
#include <chrono>
#include <map>
#include <ranges>

#include "parameters/choose.hpp"
#include "parameters/grid_size_sequence.hpp"
#include "parameters/slab.hpp"
#include "plan/accuracy_check.hpp"
#include "plan/atom_sample.hpp"
#include "plan/devices.hpp"
#include "plan/error_estimator.hpp"
#include "tuning/step_benchmark.hpp"

namespace ewaldine {

namespace {

/// Candidates are measured while their modelled cost is within this factor of the best one's.
constexpr double kCostModelMargin = 1.3;
/// They are measured only if their predicted error is within this factor of the tolerance.
constexpr double kErrorModelMargin = 1.25;
constexpr std::size_t kMaxTimedCandidates = 8;
/// The skins that are timed, over the cost model's.
constexpr std::array kSkinFactors{1.0, 1.4, 0.7, 2.0};
/// The RMS step of water's hydrogens at 300 K and 2 fs, over the distance between atoms, and the largest step among
/// a million atoms over that RMS.
constexpr double kStepOverSpacing = 0.017;
constexpr double kMaxStepOverRms = 3;
/// The fraction of the tolerance allotted to the split's own error, which no grid can reduce.
constexpr double kSplitErrorFraction = 0.8;

ChooseOptions make_choose_options(const TuneOptions& options, const PlanOptions& plan) {
    return {options.tolerance, options.cutoff,      options.alpha,   options.split,     plan.device,
            plan.precision,    options.interaction, plan.exclusions, options.thickness, {},
            plan.threads};
}

/// Splits near the baseline, whose pair term decays further than a measured one needs to.
std::vector<Split> list_candidate_splits(const Split& baseline, const TuneOptions& options) {
    if (options.alpha && options.cutoff) return {baseline};
    std::vector<Split> splits;
    const bool is_length_free = !options.alpha && !options.cutoff;
    for (const double stretch : is_length_free ? std::vector{0.6, 0.7, 0.85, 1.0, 1.2} : std::vector{1.0}) {
        for (int half_steps = 0; half_steps <= 12; ++half_steps) {
            Split split = baseline;
            split.cutoff *= stretch;
            if (split.kind == SplitKind::Prolate) {
                split.bandwidth -= half_steps / 2.0;
                if (split.bandwidth < 3) break;
            } else {
                const double decay = square(baseline.alpha * baseline.cutoff) - half_steps / 2.0;
                if (decay < 2) break;
                split.cutoff = options.alpha ? std::sqrt(decay) / split.alpha : split.cutoff;
                split.alpha = options.alpha.value_or(std::sqrt(decay) / split.cutoff);
            }
            splits.push_back(split);
        }
    }
    return splits;
}

/// One split and window, and the state of the search for their grid.
struct Candidate {
    Split split;
    Window window;
    std::shared_ptr<const ErrorModel> model;
    std::size_t family = 0;      ///< Shared by those that differ only in the window's shape.
    std::size_t grid_index = 0;  ///< Coarser grids have failed.
    double error_ratio = 0;      ///< Measured over modelled error, or zero if not yet measured.
    bool is_pruned = false;
};

struct AcceptedCandidate {
    double cost;
    Parameters parameters;
};

class Tuner {
public:
    Tuner(const Atoms& atoms, const Cell& cell, const PlanOptions& plan_options, const TuneOptions& options)
        : atoms_(atoms),
          cell_(cell),
          plan_options_(plan_options),
          options_(options),
          estimator_(atoms, cell, plan_options,
                     SystemStatistics(atoms, cell, options.interaction, plan_options.exclusions),
                     kPreciseReferenceFraction * options.tolerance),
          costs_(plan_options.device.kind, plan_options.precision),
          baseline_parameters_(choose_baseline()),
          periodic_(make_periodic_cell(cell, baseline_parameters_.slab)),
          grids_(reduce_lattice(periodic_), costs_) {}

    Parameters run() {
        if (estimator_.statistics().get_charged_count() == 0) return baseline_parameters_;
        list_candidates();
        Parameters initial = baseline_parameters_;
        initial.promise.reset();
        PlanOptions coulomb_options = plan_options_;
        coulomb_options.lennard_jones.reset();
        Plan plan(cell_, initial, coulomb_options);
        while (get_elapsed_seconds() < 0.7 * options_.seconds || accepted_.empty()) {
            const auto [candidate, grid_index] = find_cheapest_untried();
            if (candidate == nullptr) break;
            try_grid(plan, *candidate, grid_index);
        }
        // Chosen windows have a smoothness of 2. A given split that the model rejects throws here.
        const bool has_fallback = options_.smoothness <= 2;
        if (accepted_.empty() && has_fallback)
            return choose_checked(atoms_, estimator_.statistics(), cell_, make_choose_options(options_, plan_options_));
        if (accepted_.empty()) {
            fail(ErrorCode::LimitExceeded, "no parameters with smoothness = ", options_.smoothness,
                 " have a measured error within tolerance = ", options_.tolerance);
        }
        if (has_fallback && !(options_.alpha && options_.cutoff) && is_baseline_cheapest())
            return select_skin(baseline_parameters_);
        Parameters parameters = select_skin(select_fastest());
        parameters.promise->fingerprint =
            AtomSample(atoms_, nullptr).compute_fingerprint(plan_options_.precision, plan_options_.exclusions.size());
        return parameters;
    }

private:
    [[nodiscard]] double get_elapsed_seconds() const {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

    [[nodiscard]] bool is_baseline_cheapest() const {
        const auto& [split, window, grid, promise, slab, skin] = baseline_parameters_;
        const double baseline_cost = estimate_cost({split, window, nullptr},
                                                   {grid, {}, costs_.get_grid_cost(1.0 * grid[0] * grid[1] * grid[2])});
        return std::ranges::all_of(std::views::values(accepted_),
                                   [&](const AcceptedCandidate& accepted) { return baseline_cost < accepted.cost; });
    }

    [[nodiscard]] Parameters choose_baseline() const {
        ChooseOptions choose_options = make_choose_options(options_, plan_options_);
        // A given split may be too short for the model, and yet meet the tolerance when measured.
        if (options_.alpha && options_.cutoff) choose_options.cutoff.reset();
        Parameters baseline = choose_checked(atoms_, estimator_.statistics(), cell_, choose_options);
        baseline.split.cutoff = options_.cutoff.value_or(baseline.split.cutoff);
        if (std::optional<Slab>& slab = baseline.slab)
            slab->height = compute_slab_height(estimator_.statistics(), cell_, slab->thickness, baseline.split.cutoff,
                                               options_.tolerance);
        return baseline;
    }

    /// Enumerates the candidates near the baseline parameters.
    void list_candidates() {
        const int max_order =
            std::min(kMaxOrder, baseline_parameters_.window.order + std::max(0, options_.smoothness - 2));
        std::size_t family = 0;
        for (const Split& split : list_candidate_splits(baseline_parameters_.split, options_)) {
            for (int order = std::max({4, options_.smoothness + 1, max_order - 3}); order <= max_order;
                 ++order, ++family) {
                for (const double shape : {1.3, 1.2, 1.45, 1.1, 1.6}) {
                    const Window window{WindowKind::Prolate, order, options_.smoothness, shape};
                    candidates_.push_back({split, window, ErrorModel::get(split, window), family});
                }
            }
        }
    }

    [[nodiscard]] double predict_error(const Candidate& candidate, const Grid& grid, double stretch) const {
        const ChargeStatistics charges = get_charge_statistics(estimator_.statistics(), candidate.split.cutoff);
        return candidate.model->error(candidate.split, grid.axes, charges, stretch);
    }

    /// A fixed cutoff makes the pair term the same for all, so it is left out.
    [[nodiscard]] double estimate_cost(const Candidate& candidate, const Grid& grid) const {
        const SystemStatistics& statistics = estimator_.statistics();
        const double search_radius = candidate.split.cutoff + CostModel::get_list_margin() * statistics.spacing();
        const double pairs = options_.cutoff ? 0 : costs_.get_pair_cost() * statistics.neighbours(search_radius);
        return grid.cost +
               static_cast<double>(atoms_.positions.count) * (costs_.get_atom_cost(candidate.window.order) + pairs);
    }

    /// The coarsest grid that may pass, if it costs less than `max_cost`. A failure tightens the next prediction.
    std::optional<std::size_t> find_next_grid_index(const Candidate& candidate, double max_cost) {
        const auto family_ratio = family_ratios_.find(candidate.family);
        const double default_ratio = family_ratio != family_ratios_.end() ? family_ratio->second : min_error_ratio_;
        const double error_ratio =
            candidate.error_ratio > 0 ? candidate.error_ratio * kErrorModelMargin / 1.05 : default_ratio;
        double previous = std::numeric_limits<double>::infinity();
        for (std::size_t grid_index = candidate.grid_index; const Grid* grid = grids_.at(grid_index); ++grid_index) {
            if (estimate_cost(candidate, *grid) >= max_cost) break;
            const double error = predict_error(candidate, *grid, 1 + options_.strain);
            if (error * error_ratio <= kErrorModelMargin * options_.tolerance) return grid_index;
            if (error == previous && std::isfinite(error)) break;  // Beyond the model's finest grid.
            previous = error;
        }
        return std::nullopt;
    }

    std::pair<Candidate*, std::size_t> find_cheapest_untried() {
        std::pair<Candidate*, std::size_t> best{nullptr, 0};
        double limit = std::numeric_limits<double>::infinity();
        for (const auto& [family, accepted] : accepted_) limit = std::min(limit, kCostModelMargin * accepted.cost);
        for (Candidate& candidate : candidates_) {
            if (candidate.is_pruned) continue;
            const auto family_best = accepted_.find(candidate.family);
            const double max_cost = family_best == accepted_.end() ? limit : std::min(limit, family_best->second.cost);
            if (const std::optional<std::size_t> grid_index = find_next_grid_index(candidate, max_cost)) {
                limit = estimate_cost(candidate, *grids_.at(*grid_index));
                best = {&candidate, *grid_index};
            }
        }
        return best;
    }

    [[nodiscard]] Parameters make_parameters(const Split& split, const Window& window, const Grid& grid) const {
        return {split,
                window,
                grid.size,
                make_promise(estimator_.statistics(), periodic_, split.cutoff, options_.tolerance),
                baseline_parameters_.slab,
                baseline_parameters_.skin};
    }

    /// Stretching the system is the same as shrinking the split, so one reference serves every strain.
    double measure_error(Plan& plan, Parameters parameters, double stretch, const Vector& translation = {}) {
        parameters.split.cutoff /= stretch;
        parameters.split.alpha *= stretch;
        plan.set_parameters(without_skin(parameters));
        const double error = get_largest_error(estimator_.measure_precisely(plan, translation));
        // Another configuration's error differs statistically.
        const double scatter = 2 / std::sqrt(static_cast<double>(estimator_.statistics().get_charged_count()));
        return (1 + scatter) * std::max(error, 1e-6 * options_.tolerance);
    }

    /// The error of a lattice or a sheet depends on where it lies within a grid cell. The square is about a sum of
    /// three sinusoids, one for each axis, whose peak is under three standard deviations above their mean.
    double bound_over_translations(Plan& plan, const Parameters& parameters, double stretch) {
        constexpr int kTranslationCount = 8;
        // The inverse powers of the root of x^4 = x + 1 fill a cube evenly.
        constexpr Vector kSteps{0.8191725134, 0.6710436067, 0.5497004779};
        const Lattice basis = grid_lattice(parameters, cell_);
        double sum = 0;
        double square_sum = 0;
        for (int k = 0; k < kTranslationCount; ++k) {
            Vector fractions{};
            for (int a = 0; a < 3; ++a) fractions[a] = std::fmod(k * kSteps[a], 1.0) / parameters.grid[a];
            const double square_error = square(measure_error(plan, parameters, stretch, basis.cartesian(fractions)));
            sum += square_error;
            square_sum += square(square_error);
        }
        const double variance = std::max(0.0, square_sum - square(sum) / kTranslationCount) / (kTranslationCount - 1);
        return std::sqrt(sum / kTranslationCount + 3 * std::sqrt(variance));
    }

    /// Measures the split once, with a finer grid and a wider window. If it fails, so do all its candidates.
    bool check_split(Plan& plan, const Candidate& candidate, std::size_t grid_index) {
        const Split split = candidate.split;
        if (std::ranges::contains(accepted_splits_, split)) return true;
        const double min_cost = 1.5 * grids_.at(grid_index)->cost;
        while (grids_.at(grid_index)->cost < min_cost && grids_.at(grid_index + 1) != nullptr) ++grid_index;
        const Window wider{WindowKind::Prolate, std::min(candidate.window.order + 2, kMaxOrder), 2, 1.3};
        if (measure_error(plan, make_parameters(split, wider, *grids_.at(grid_index)), 1) <=
            kSplitErrorFraction * options_.tolerance) {
            accepted_splits_.push_back(split);
            return true;
        }
        // A pair term that decays less at the same cutoff, or has a shorter cutoff, has a larger error.
        for (Candidate& other : candidates_) {
            const Split& other_split = other.split;
            other.is_pruned |= (other_split.cutoff == split.cutoff && other_split.alpha <= split.alpha &&
                                other_split.bandwidth <= split.bandwidth) ||
                               (options_.alpha && other_split.cutoff <= split.cutoff);
        }
        return false;
    }

    void try_grid(Plan& plan, Candidate& candidate, std::size_t grid_index) {
        if (!check_split(plan, candidate, grid_index)) return;
        const Grid& grid = *grids_.at(grid_index);
        Parameters parameters = make_parameters(candidate.split, candidate.window, grid);
        const Arrangement arrangement = estimator_.statistics().get_arrangement();
        const double modelled = predict_error(candidate, grid, 1 + options_.strain);
        // A crystal's symmetry cancels errors that return when it melts.
        double measured =
            std::max(measure_error(plan, parameters, 1 + options_.strain), arrangement.is_ordered ? modelled : 0);
        if (!arrangement.is_random() && measured <= options_.tolerance)
            measured = std::max(measured, bound_over_translations(plan, parameters, 1 + options_.strain));
        candidate.grid_index = grid_index + 1;
        candidate.error_ratio = family_ratios_[candidate.family] = measured / modelled;
        min_error_ratio_ =
            family_ratios_.size() == 1 ? candidate.error_ratio : std::min(min_error_ratio_, candidate.error_ratio);
        if (measured > options_.tolerance) return;
        for (const double stretch : {1.0, 1 - options_.strain}) {
            if (options_.strain > 0 && measure_error(plan, parameters, stretch) > options_.tolerance) return;
        }
        parameters.promise->margin = options_.tolerance / modelled;
        parameters.promise->strain = options_.strain;
        parameters.promise->measured = true;
        accepted_.insert_or_assign(candidate.family, AcceptedCandidate{estimate_cost(candidate, grid), parameters});
    }

    Parameters select_fastest() {
        // Time depends little on the bandwidth, so the cheapest of each cutoff, grid and order represents the rest.
        const auto accepted = std::views::values(accepted_);
        std::vector<AcceptedCandidate> ranked(accepted.begin(), accepted.end());
        std::ranges::stable_sort(ranked, {}, &AcceptedCandidate::cost);
        ranked.erase(std::ranges::unique(ranked, {}, &AcceptedCandidate::cost).begin(), ranked.end());
        if (ranked.size() == 1) return ranked[0].parameters;

        StepBenchmark benchmark = make_benchmark(*baseline_parameters_.skin);
        std::pair best{std::numeric_limits<double>::infinity(), std::size_t{0}};
        for (std::size_t k = 0;
             k < std::min(ranked.size(), kMaxTimedCandidates) && (k < 2 || get_elapsed_seconds() < options_.seconds);
             ++k) {
            best = std::min(best, {benchmark.time(ranked[k].parameters).seconds, k});
        }
        return ranked[best.second].parameters;
    }

    /// With a fixed cutoff and no Lennard-Jones term, the caller is taken to want the mesh alone.
    [[nodiscard]] bool times_pairs() const { return !options_.cutoff || plan_options_.lennard_jones; }

    /// Real atoms cross a skin in a straight line. The random walk's step is such that they take as many steps.
    [[nodiscard]] StepBenchmark make_benchmark(double skin) const {
        const double step = kStepOverSpacing * estimator_.statistics().spacing();
        return {atoms_,
                cell_,
                plan_options_,
                {.terms = times_pairs() ? Terms::All : Terms::Mesh,
                 .step_length = times_pairs() ? std::sqrt(step * skin / (2 * kMaxStepOverRms)) : step,
                 .seconds = 0.02}};
    }

    [[nodiscard]] Parameters select_skin(Parameters parameters) const {
        if (!times_pairs() || get_elapsed_seconds() > options_.seconds) return parameters;
        const double default_skin = *parameters.skin;
        std::pair best{std::numeric_limits<double>::infinity(), default_skin};
        for (const double factor : kSkinFactors) {
            parameters.skin = factor * default_skin;
            best = std::min(best, {make_benchmark(*parameters.skin).time(parameters).seconds, *parameters.skin});
            if (get_elapsed_seconds() > options_.seconds) break;
        }
        parameters.skin = best.second;
        return parameters;
    }

    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
    Atoms atoms_;
    Cell cell_;
    PlanOptions plan_options_;
    TuneOptions options_;
    ErrorEstimator estimator_;
    CostModel costs_;
    Parameters baseline_parameters_;
    Cell periodic_;
    GridSizeSequence grids_;
    std::vector<Candidate> candidates_;
    std::vector<Split> accepted_splits_;
    std::map<std::size_t, double> family_ratios_;
    double min_error_ratio_ = 0.15;                      ///< Water's value, until one is measured.
    std::map<std::size_t, AcceptedCandidate> accepted_;  ///< The cheapest that passed, by family.
};

}  // namespace

Parameters tune(const Atoms& atoms, const Cell& cell, const PlanOptions& plan_options, const TuneOptions& options) {
    validate(make_choose_options(options, plan_options));
    require_strain(options.strain);
    require(options.smoothness >= 1 && options.smoothness <= 3, "smoothness must be 1, 2 or 3, not ",
            options.smoothness);
    require(options.seconds >= 0, "seconds must be at least 0, not ", options.seconds);
    const HostAtoms host(atoms, plan_options.stream);
    PlanOptions trial_options = plan_options;
    trial_options.monitor_accuracy = false;
    return Tuner(host.atoms(), cell, trial_options, options).run();
}

}  // namespace ewaldine
