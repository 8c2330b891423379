#include "parameters/choose.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "math/split.hpp"
#include "parameters/grid_size_sequence.hpp"
#include "parameters/slab.hpp"

namespace ewaldine {

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A measured margin transfers only to similar cells. Up to this stretch the split's own error stays within the part
/// of the tolerance that tuning reserved for it, and a grid finer by kMeasuredRefinement halves the remaining error.
constexpr double kMeasuredStretch = 1.1;
constexpr double kMeasuredRefinement = 1.2;

/// Windows whose aliasing is near e^-log_accuracy. Smoothness 2 keeps forces continuous, and keeps strong long-wave
/// fields, as between charged sheets, out of the error.
std::vector<Window> list_candidate_windows(double log_accuracy) {
    const int typical = std::clamp(static_cast<int>(0.47 * log_accuracy + 1.7), 4, kMaxOrder);
    std::vector<Window> windows;
    for (int order = std::max(4, typical - 1); order <= std::min(kMaxOrder, typical + 1); ++order) {
        for (const double shape : {1.3, kDefaultWindowShape, 1.6})
            windows.push_back({WindowKind::Prolate, order, 2, shape});
    }
    return windows;
}

/// The error rises steeply where the grid starts to truncate significant modes. So it is also bounded on a grid that
/// is coarser by `stretch`: by a barostat's strain, and by more in a small system, where a few modes dominate.
struct ErrorLimit {
    static ErrorLimit make_conservative(double max_error, double atom_count) {
        return {max_error, kStrainAllowance * max_error, 1 + kMaxStrain + 0.2 / std::cbrt(std::max(atom_count, 40.0))};
    }

    [[nodiscard]] bool is_met(const ErrorModel& model, const Split& split, const Grid& grid,
                              const ChargeStatistics& charges) const {
        return model.error(split, grid.axes, charges) <= error &&
               model.error(split, grid.axes, charges, stretch) <= stretched_error;
    }

    double error;
    double stretched_error;
    double stretch;
};

double estimate_cutoff(const SystemStatistics& statistics, const ChooseOptions& options) {
    return options.cutoff.value_or(options.alpha ? 3 / *options.alpha : 3 * statistics.spacing());
}

/// Searches every split, window and grid that could be the cheapest.
class ParameterSearch {
public:
    ParameterSearch(const SystemStatistics& statistics, const Lattice& lattice, const ChooseOptions& options,
                    double limit)
        : statistics_(statistics),
          options_(options),
          costs_(options.device.kind, options.precision),
          grids_(lattice, costs_),
          limit_(ErrorLimit::make_conservative(limit, static_cast<double>(statistics.get_charged_count()))),
          atom_count_(std::max(1.0, static_cast<double>(statistics.get_charged_count()))),
          max_cutoff_(std::min({lattice.height(0), lattice.height(1), lattice.height(2)}) *
                      (std::sqrt(kMaxImages) / 40)) {}

    std::optional<Parameters> run() {
        // Where the cutoff is short relative to the atom spacing, the same tolerance requires more digits.
        const double cutoff = estimate_cutoff(statistics_, options_);
        const double log_accuracy =
            std::log(std::sqrt(statistics_.crowding(cutoff / 2) + 0.1 * statistics_.kurtosis()) / limit_.error) +
            2 * std::log(std::max(1.0, statistics_.spacing() / cutoff)) +
            (get_inverse_power(options_.interaction) - 1) * std::log(3 * statistics_.spacing() / cutoff);
        const std::vector<Window> windows = list_candidate_windows(log_accuracy);
        // Fine steps let the error come close to its limit. Beyond the usual range, stop at the first solution.
        const double first = std::clamp(std::round(log_accuracy) - 2, 2.0, kMaxBandwidth - kProlateBandwidthOffset - 4);
        const double step = options_.alpha && options_.cutoff ? kInfinity : 0.5;
        double best_decay = 0;
        const auto try_decay = [&](double decay, bool use_default_shape) {
            const double cost = best_cost_;
            for (const Window& window : windows) {
                if ((window.shape == kDefaultWindowShape) == use_default_shape)
                    try_grids(make_candidate_split(decay), window);
            }
            if (best_cost_ < cost) best_decay = decay;
        };
        const double last = kMaxBandwidth - kProlateBandwidthOffset;
        for (double decay = first; decay <= last && (decay <= first + 4 || !best_); decay += step)
            try_decay(decay, true);
        // The other shapes have little effect, so they are tried only near the best split.
        const double end = best_ ? std::min(best_decay + 0.5, last) : last;
        for (double decay = std::max(first, best_decay - 0.5); decay <= end; decay += step) try_decay(decay, false);
        return best_;
    }

private:
    /// A prolate split needs this much more bandwidth than the exponent by which its pair term falls.
    static constexpr double kProlateBandwidthOffset = 3;

    /// A split whose pair term falls to about e^-decay. If the cutoff is not constrained, it is set to 1.
    [[nodiscard]] Split make_candidate_split(double decay) const {
        const double cutoff = options_.cutoff.value_or(1);
        if (options_.alpha) {
            return {SplitKind::Erfc, options_.cutoff.value_or(std::sqrt(decay) / *options_.alpha), *options_.alpha, 0,
                    options_.interaction};
        }
        if (options_.split == SplitKind::Erfc || options_.interaction == Interaction::Dispersion)
            return {SplitKind::Erfc, cutoff, std::sqrt(decay) / cutoff, 0, options_.interaction};
        return {SplitKind::Prolate, cutoff, 0, decay + kProlateBandwidthOffset};
    }

    static Split with_cutoff(Split split, double cutoff) {
        split.alpha *= split.cutoff / cutoff;
        split.cutoff = cutoff;
        return split;
    }

    /// With a longer cutoff than this, most of the grid's modes would be negligible.
    static double get_max_useful_cutoff(const Split& shape, const Grid& grid) {
        const double nyquist = std::exp(std::ranges::min(grid.axes, {}, &GridAxis::log_nyquist).log_nyquist);
        const double bandwidth =
            shape.kind == SplitKind::Erfc ? 2 * square(shape.alpha * shape.cutoff) : shape.bandwidth;
        return 2.5 * bandwidth / nyquist;
    }

    [[nodiscard]] double get_search_margin() const { return CostModel::get_list_margin() * statistics_.spacing(); }

    [[nodiscard]] double estimate_pair_cost(double cutoff) const {
        return atom_count_ * costs_.get_pair_cost() * statistics_.neighbours(cutoff + get_search_margin());
    }

    void try_grids(const Split& shape, const Window& window) {
        const auto model = ErrorModel::get(shape, window);
        const bool is_cutoff_fixed = options_.cutoff || options_.alpha;
        for (std::size_t grid_index = 0; const Grid* grid = grids_.at(grid_index); ++grid_index) {
            const auto meets_limit = [&](const Split& split) {
                return limit_.is_met(*model, split, *grid, get_charge_statistics(statistics_, split.cutoff));
            };
            const double mesh_cost = grid->cost + atom_count_ * costs_.get_atom_cost(window.order);
            if (mesh_cost + estimate_pair_cost(is_cutoff_fixed ? shape.cutoff : 0) >= best_cost_) return;
            Split split = shape;
            if (!is_cutoff_fixed) {
                // Most candidates fail at the longest cutoff that beats best_cost_. For the rest, bisect the cutoff.
                const double max_search_radius = statistics_.get_radius_for_neighbour_count(
                    (best_cost_ - mesh_cost) / (atom_count_ * costs_.get_pair_cost()));
                split = with_cutoff(shape, std::min({max_search_radius - get_search_margin(), max_cutoff_,
                                                     get_max_useful_cutoff(shape, *grid)}));
                if (!(split.cutoff > 0)) return;
            }
            if (!meets_limit(split)) continue;
            for (double ratio = 0.25; !is_cutoff_fixed && ratio < 0.998;) {
                const Split shorter = with_cutoff(shape, split.cutoff * ratio);
                if (meets_limit(shorter)) {
                    split = shorter;
                } else {
                    ratio = std::sqrt(ratio);
                }
            }
            if (const double cost = mesh_cost + estimate_pair_cost(split.cutoff); cost < best_cost_) {
                best_cost_ = cost;
                best_ = Parameters{split, window, grid->size};
            }
        }
    }

    const SystemStatistics& statistics_;
    ChooseOptions options_;
    CostModel costs_;
    GridSizeSequence grids_;
    ErrorLimit limit_;
    double atom_count_;
    double max_cutoff_;
    std::optional<Parameters> best_;
    double best_cost_ = kInfinity;
};

/// The cheapest grid and window for a given split. The cell may hold the promise's atoms, stretched with it,
/// or more or fewer atoms at the same density, so the error limit must be met in both cases.
std::optional<Parameters> regrid(const Parameters& old, const Promise& promise, const Cell& input_cell,
                                 const CostModel& costs, double max_error) {
    std::optional<Slab> slab = old.slab;
    const double stretch =
        std::pow(make_periodic_cell(input_cell, slab).volume() / promise.volume, slab ? 1.0 / 2 : 1.0 / 3);
    // Dispersion's vacuum gap must grow with both the atom spacing and the number of atoms.
    const double growth = slab && old.split.interaction == Interaction::Dispersion ? std::max(stretch, 1.0) : 1;
    if (slab) slab->height *= growth;
    const Cell cell = make_periodic_cell(input_cell, slab);
    const ChargeStatistics unstretched{std::min(promise.atom_spacing, std::cbrt(cell.volume())), promise.crowding,
                                       promise.kurtosis};
    const ChargeStatistics stretched{promise.atom_spacing * stretch, promise.crowding, promise.kurtosis};
    const double atom_count = promise.volume / cube(promise.atom_spacing);
    const ErrorLimit limit = promise.measured ? ErrorLimit{max_error, max_error, kMeasuredRefinement}
                                              : ErrorLimit::make_conservative(max_error, atom_count);
    GridSizeSequence grids(reduce_lattice(cell), costs);
    std::optional<Parameters> best;
    double best_cost = kInfinity;
    const double log_accuracy =
        -std::log(max_error) + 2 * std::log(std::max(1.0, stretched.spacing / old.split.cutoff));
    for (const Window& window : promise.measured ? std::vector{old.window} : list_candidate_windows(log_accuracy)) {
        const auto model = ErrorModel::get(old.split, window);
        for (std::size_t grid_index = 0; const Grid* grid = grids.at(grid_index); ++grid_index) {
            const double cost = grid->cost + atom_count * costs.get_atom_cost(window.order);
            if (cost >= best_cost) break;
            if (limit.is_met(*model, old.split, *grid, unstretched) &&
                (promise.measured || limit.is_met(*model, old.split, *grid, stretched))) {
                best_cost = cost;
                best = Parameters{old.split, window, grid->size, promise, slab, old.skin};
                best->promise->volume *= growth * square(growth);
                best->promise->atom_spacing *= growth;
                best->promise->cell = cell.vectors();
                best->promise->strain = kMaxStrain;
            }
        }
    }
    return best;
}

/// The smallest tolerance that this alpha and cutoff reach, on the finest grid and the widest window.
double find_split_limit(const SystemStatistics& statistics, const Lattice& lattice, const ChooseOptions& options,
                        double margin) {
    const Split split{SplitKind::Erfc, *options.cutoff, *options.alpha, 0, options.interaction};
    const auto model = ErrorModel::get(split, {WindowKind::Prolate, kMaxOrder, 2, kDefaultWindowShape});
    // The factor allows for the mesh's error, and for rounding to two digits.
    const double limit = 1.25 * margin *
                         model->error(split, make_grid_axes(lattice, {kMaxGridAxis, kMaxGridAxis, kMaxGridAxis}),
                                      get_charge_statistics(statistics, split.cutoff));
    const double digit = std::pow(10, std::floor(std::log10(limit)) - 1);
    return std::ceil(limit / digit) * digit;
}

Parameters choose_periodic(const SystemStatistics& statistics, const Cell& cell, const ChooseOptions& options,
                           double margin) {
    const Lattice lattice = reduce_lattice(cell);
    ParameterSearch search(statistics, lattice, options, options.tolerance / margin);
    std::optional<Parameters> best = search.run();
    if (!best && options.alpha && options.cutoff) {
        if (const double limit = find_split_limit(statistics, lattice, options, margin); limit > options.tolerance) {
            fail(ErrorCode::LimitExceeded, "alpha and cutoff (", *options.alpha, " and ", *options.cutoff,
                 ") reach a tolerance of ", limit, ", not ", options.tolerance,
                 ", because of the pair term's truncation error; raise tolerance, or call match_accuracy to match the "
                 "accuracy of an engine's mesh");
        }
    }
    if (!best) {
        fail(ErrorCode::LimitExceeded, "no grid of up to 2^30 points meets tolerance = ", options.tolerance,
             options.alpha || options.cutoff ? " in this cell; lengthen cutoff or lower alpha" : " in this cell");
    }
    best->promise = make_promise(statistics, cell, best->split.cutoff, options.tolerance);
    best->promise->margin = margin;
    best->skin = kDefaultSkinOverSpacing * statistics.spacing();
    return *best;
}

}  // namespace

void require_reachable(double tolerance, Precision precision) {
    if (precision == Precision::Single && tolerance < kMinSingleTolerance) {
        fail(ErrorCode::LimitExceeded, "single precision cannot reach tolerance = ", tolerance, ": the minimum is ",
             kMinSingleTolerance, "; use double precision");
    }
    if (tolerance < kMinDoubleTolerance) {
        fail(ErrorCode::LimitExceeded, "double precision cannot reach tolerance = ", tolerance, ": the minimum is ",
             kMinDoubleTolerance);
    }
}

void require_strain(double strain) {
    require(strain >= 0 && strain <= kMaxStrain, "strain must be from 0 to ", kMaxStrain, ", not ", strain);
}

void require_threads(int threads) { require(threads >= 0, "threads must be at least 0, not ", threads); }

void validate(const ChooseOptions& options) {
    require(options.tolerance > 0 && options.tolerance <= kMaxTolerance, "tolerance must be positive and at most ",
            kMaxTolerance, ", not ", options.tolerance);
    require_reachable(options.tolerance, options.precision);
    require(!(options.alpha && options.split == SplitKind::Prolate), "alpha = ", options.alpha.value_or(0),
            " requires the erfc split, not split = prolate");
    require(options.interaction != Interaction::Dispersion || options.split != SplitKind::Prolate,
            "interaction = dispersion requires the erfc split, not split = prolate");
    require_threads(options.threads);
    require(!options.thickness || (*options.thickness > 0 && std::isfinite(*options.thickness)),
            "thickness must be positive and finite, not ", options.thickness.value_or(0));
    Parameters::spme({.alpha = options.alpha.value_or(1),
                      .cutoff = options.cutoff.value_or(1),
                      .grid = {1, 1, 1},
                      .interaction = options.interaction});
}

ChargeStatistics get_charge_statistics(const SystemStatistics& statistics, double cutoff) {
    return {statistics.spacing(), statistics.crowding(cutoff / 2), statistics.kurtosis()};
}

Promise make_promise(const SystemStatistics& statistics, const Cell& cell, double cutoff, double tolerance) {
    const ChargeStatistics charges = get_charge_statistics(statistics, cutoff);
    return {.tolerance = tolerance,
            .cell = cell.vectors(),
            .volume = cell.volume(),
            .atom_spacing = charges.spacing,
            .crowding = charges.crowding,
            .kurtosis = charges.kurtosis,
            .margin = 1,
            .potential = statistics.potential(),
            .force = statistics.force(),
            .strain = kMaxStrain};
}

double get_margin(const SystemStatistics& statistics) {
    if (statistics.interaction() == Interaction::Dispersion) return kDispersionMargin;
    return statistics.get_arrangement().is_ordered ? kOrderedMargin : kRandomMargin;
}

bool is_margin_sufficient(const SystemStatistics& statistics) {
    const Arrangement arrangement = statistics.get_arrangement();
    return statistics.interaction() == Interaction::Dispersion ? arrangement.is_random() : !arrangement.is_irregular;
}

Parameters choose(const SystemStatistics& statistics, const Cell& cell, const ChooseOptions& options, double margin) {
    const std::optional<int> axis = cell.open_axis();
    require(axis || !options.thickness, "thickness = ", options.thickness.value_or(0),
            " was given, but only a slab has one, and the cell is periodic along all three axes");
    if (!axis) return choose_periodic(statistics, cell, options, margin);

    Slab slab{*axis, options.thickness.value_or(get_default_thickness(statistics, statistics.thickness()))};
    require(slab.thickness >= statistics.thickness(), "the extent of positions along axis ", *axis, " is ",
            statistics.thickness(), ", which is more than the thickness of ", slab.thickness);
    // The height and the cutoff depend on each other.
    for (double cutoff = estimate_cutoff(statistics, options);;) {
        slab.height = compute_slab_height(statistics, cell, slab.thickness, cutoff, options.tolerance);
        Parameters chosen = choose_periodic(statistics, make_periodic_cell(cell, slab), options, margin);
        chosen.slab = slab;
        if (chosen.split.cutoff <= cutoff) return chosen;
        cutoff = 1.2 * chosen.split.cutoff;
    }
}

Parameters adapt(const Parameters& parameters, const Cell& cell, DeviceKind device, Precision precision) {
    if (!parameters.promise) return parameters;
    const Promise& promise = *parameters.promise;
    const Cell periodic = make_periodic_cell(cell, parameters.slab);
    if (bound_strain(promise.cell, periodic.vectors()) <= promise.strain + kStrainRounding) return parameters;
    if (promise.measured && periodic.volume() > cube(kMeasuredStretch) * promise.volume) {
        fail(ErrorCode::LimitExceeded, "the cell's volume is ", periodic.volume() / promise.volume,
             " times promise.volume, and the limit for tuned parameters is ", cube(kMeasuredStretch),
             "; tune them again");
    }
    // In a much larger cell the split's own error grows, and no grid restores the whole margin.
    for (const double margin : {promise.margin, promise.margin / kStrainAllowance}) {
        const auto found = regrid(parameters, promise, cell, CostModel(device, precision), promise.tolerance / margin);
        if (found) return *found;
        if (promise.measured) break;
    }
    fail(ErrorCode::LimitExceeded,
         "the cell has changed too much: no grid meets promise.tolerance = ", promise.tolerance,
         " with the same split; choose new parameters for it");
}

Matrix get_grid_transform(const Parameters& parameters) {
    // The transform is that of the promise's cell, so that a barostat never permutes the grid's axes.
    return parameters.promise ? compute_reduction_transform(parameters.promise->cell)
                              : Matrix{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
}

Lattice grid_lattice(const Parameters& parameters, const Cell& cell) {
    return Lattice(multiply(get_grid_transform(parameters), make_periodic_cell(cell, parameters.slab).vectors()));
}

}  // namespace ewaldine
