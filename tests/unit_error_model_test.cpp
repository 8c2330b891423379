// The error model: its scaling laws, and its agreement with the measured error on random charges.
#include <gtest/gtest.h>

#include "parameters/error_model.hpp"
#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

constexpr double kModelTestEdge = 3;
constexpr int kModelTestAtomCount = 400;

Parameters make_model_test_parameters(int order, int points, double length_scale = 1) {
    return Parameters::spme(
        {.alpha = 3 / length_scale, .cutoff = 1.4 * length_scale, .grid = {points, points, points}, .order = order});
}

double predict_error(const Parameters& parameters, double length_scale = 1, double stretch = 1) {
    const double edge = kModelTestEdge * length_scale;
    const ChargeStatistics statistics{.spacing = edge / std::cbrt(kModelTestAtomCount), .crowding = 1, .kurtosis = 1};
    return ErrorModel::get(parameters.split, parameters.window)
        ->error(parameters.split, make_grid_axes(Lattice(cubic(edge)), parameters.grid), statistics, stretch);
}

TEST(ErrorModel, DecreasesWithGridSizeAndOrder) {
    for (int order = 4; order <= 6; ++order) {
        for (int points = 24; points <= 48; points += 8) {
            const double error = predict_error(make_model_test_parameters(order, points));
            EXPECT_LT(predict_error(make_model_test_parameters(order, points + 8)), error) << order << ", " << points;
            EXPECT_LT(predict_error(make_model_test_parameters(order + 1, points)), error) << order << ", " << points;
        }
    }
}

TEST(ErrorModel, IsInvariantToTheLengthUnit) {
    const double expected = predict_error(make_model_test_parameters(5, 32));
    for (const double scale : {0.1, 10.0})
        EXPECT_NEAR(predict_error(make_model_test_parameters(5, 32, scale), scale) / expected, 1, 1e-9) << scale;
}

TEST(ErrorModel, StretchIsEquivalentToACoarserGrid) {
    EXPECT_NEAR(
        predict_error(make_model_test_parameters(5, 40), 1, 1.25) / predict_error(make_model_test_parameters(5, 32)), 1,
        0.05);
}

TEST(ErrorModel, MatchesTheMeasuredErrorOnRandomCharges) {
    const System system = random_charges(kModelTestAtomCount, cubic(kModelTestEdge), 1);
    const EwaldResult expected = ewald_sum(system);
    for (const int order : {4, 6}) {
        for (const int points : {24, 40}) {
            const Parameters parameters = make_model_test_parameters(order, points);
            Plan plan(system.lattice(), parameters, {.device = Device::cpu(), .precision = Precision::Double});
            const Errors errors = compute_errors(system, kModelTestEdge / std::cbrt(kModelTestAtomCount),
                                                 compute(plan, system), expected);
            const double ratio = std::max(errors.force, errors.potential) / predict_error(parameters);
            EXPECT_LT(ratio, kRandomMargin) << "order " << order << ", points " << points;
            EXPECT_GT(ratio, 1 / kRandomMargin) << "order " << order << ", points " << points;
        }
    }
}

}  // namespace
}  // namespace ewaldine::test
