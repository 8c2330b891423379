#include "backend/batch/tables.hpp"

#include <limits>

#include "core/bounded_cache.hpp"
#include "core/fail.hpp"
#include "math/window.hpp"
#include "parameters/error_model.hpp"

namespace ewaldine::batch {
namespace {

constexpr double kSpacingsPerCutoff = 2.4;

struct Choice {
    Split split;
    Window window;
    double points_per_cutoff;
};

/// The charges are unknown, so the tolerance must hold both in a crystal and when only one of `atoms` atoms is charged.
/// The second case is waived once the first is at the rounding limit.
bool meets_tolerance(const Choice& choice, double tolerance, Precision precision, double atoms) {
    const GridAxis axis{16, std::log(kPi * choice.points_per_cutoff), 4, 1.3};
    const auto model = ErrorModel::get(choice.split, choice.window);
    const double spacing = std::exp2(kMaxCutoffStepsDown / kCutoffStepsPerOctave) / kSpacingsPerCutoff;
    const double dense_error = model->error(choice.split, {axis, axis, axis}, {spacing, 1, 1});
    const double single_charge_error =
        model->error(choice.split, {axis, axis, axis}, {spacing * std::cbrt(atoms), 1, 1});
    const double rounding = precision == Precision::Single ? 2e-7 : 1e-13;
    return dense_error <= std::max(tolerance / kOrderedMargin, rounding) &&
           (single_charge_error <= tolerance || dense_error <= rounding);
}

Choice choose_cheapest(double tolerance, Precision precision, double atoms) {
    Choice best{};
    double min_cost = std::numeric_limits<double>::infinity();
    for (double bandwidth = std::round(3 - std::log(tolerance)); bandwidth <= kMaxBandwidth; ++bandwidth) {
        if (best.window.order > 0 && bandwidth > best.split.bandwidth + 1) break;
        const int typical_order = static_cast<int>(0.47 * bandwidth + 0.7);
        for (int order = std::clamp(typical_order - 1, 5, kMaxOrder);
             order <= std::clamp(typical_order + 2, 5, kMaxOrder); ++order) {
            for (const double shape : {1.3, 1.5}) {
                for (const double oversampling : {0.91, 1.01, 1.11, 1.26, 1.51}) {
                    const Choice choice{{SplitKind::Prolate, 1, 0, bandwidth},
                                        {WindowKind::Prolate, order, 3, shape},
                                        oversampling * bandwidth / kPi};
                    const double cost = square(order) * (order > 8 ? 2 : 1) +
                                        8 * cube(choice.points_per_cutoff / kSpacingsPerCutoff) + bandwidth;
                    if (cost >= min_cost || !meets_tolerance(choice, tolerance, precision, atoms)) continue;
                    min_cost = cost;
                    best = choice;
                }
            }
        }
    }
    if (best.window.order == 0)
        fail(ErrorCode::LimitExceeded, "a batch cannot reach tolerance = ", tolerance,
             " with split.bandwidth <= ", kMaxBandwidth, " and window.order <= ", kMaxOrder, "; increase tolerance");
    return best;
}

}  // namespace

void BatchTables::tabulate(const Split& split, const Window& window, std::span<const int> sizes, Precision precision) {
    const auto append = [&](const auto& values) {
        table.insert(table.end(), values.begin(), values.end());
        return static_cast<int>(table.size() - values.size());
    };
    const auto weights = WindowTable::get(window);
    params.order = window.order;
    params.width = window.order <= 8 ? 8 : 16;
    for (int term = 0; term < get_window_term_count(window.order); ++term) {
        for (int j = 0; j < kMaxOrder; ++j)
            table.push_back(j < window.order ? weights->polynomials<double>().weight[j][term] : 0);
    }
    for (std::size_t k = 0; k < sizes.size(); ++k) params.factor_offsets[k] = append(weights->axis_factors(sizes[k]));

    const RealSpaceSplit real_space(split, precision);
    params.reach = real_space.reach;
    params.length = length_scale(split);
    params.zero_mode = real_space.zero_mode;
    pairs = real_space.polynomials;

    const auto fourier = FourierSplit::get(split);
    const FourierPolynomials<double> polynomials = fourier->polynomials<double>(nullptr);
    params.fourier_intervals = polynomials.intervals_per_unit;
    params.fourier_end = polynomials.end;
    params.fourier_offset = append(fourier->coefficients<double>());
}

BatchTables::BatchTables(double tolerance, Precision precision, double atoms) {
    const auto [split, window, points_per_cutoff] = choose_cheapest(tolerance, precision, atoms);
    constexpr std::array kSizes{4 * kLargestPower, 5 * kLargestPower, 6 * kLargestPower, 7 * kLargestPower};
    tabulate(split, window, kSizes, precision);
    params.tolerance = tolerance;
    params.spacings_per_cutoff = kSpacingsPerCutoff;
    params.points_per_cutoff = points_per_cutoff;
    params.points_per_atom = 2.5 * cube(points_per_cutoff / kSpacingsPerCutoff);
    params.points_per_system = 64 * params.width;
    // The force at the cutoff changes over a few times 1 / bandwidth^2, so fading adds little to the error.
    params.steepness = square(split.bandwidth) / 8;
}

BatchTables::BatchTables(const Parameters& parameters, Precision precision) {
    const auto& [split, window, grid, promise, slab, skin] = parameters;
    if (std::ranges::max(grid) > kMaxBatchAxis)
        fail(ErrorCode::LimitExceeded, "parameters.grid = (", grid[0], ", ", grid[1], ", ", grid[2],
             ") exceeds a batch's limit of ", kMaxBatchAxis, " points on an axis");
    tabulate(split, window, grid, precision);
    params.grid = grid;
    params.points_per_system = 1.0 * grid[0] * grid[1] * (grid[2] + params.width) + 1;
    params.steepness = 1e30;
}

std::shared_ptr<const BatchTables> BatchTables::get(double tolerance, Precision precision, std::size_t atoms) {
    static BoundedCache<std::tuple<double, Precision, double>, BatchTables> cache(256);
    double max_atoms = 512;
    while (max_atoms < static_cast<double>(atoms)) max_atoms *= 8;
    return cache.get({tolerance, precision, max_atoms}, tolerance, precision, max_atoms);
}

}  // namespace ewaldine::batch
