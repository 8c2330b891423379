// Tuning, and what else an engine reads from parameters and plans. Nothing here asserts a speed.
#include <cmath>

#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

EWALDINE_SUITE(Tuning);

double estimate_grid_cost(const Parameters& p) { return 1.0 * p.grid[0] * p.grid[1] * p.grid[2]; }

TEST_P(Tuning, KeepsTheToleranceAndTheFixedParameters) {
    static const System system = water();
    static const EwaldResult expected = ewald_sum(system);
    for (TuneOptions tuning : {TuneOptions{.tolerance = 4.5e-4, .cutoff = 1.0, .alpha = 3.1234},
                               {.tolerance = 4.5e-4, .cutoff = 1.0},
                               {.tolerance = 1e-4, .alpha = 3.0, .smoothness = 2},
                               {.tolerance = 2e-5},
                               {.tolerance = 1e-3, .split = SplitKind::Erfc}}) {
        tuning.seconds = 0.2;
        const Parameters tuned = tune(system.atoms(), Cell(system.cell), options(system), tuning);
        SCOPED_TRACE(to_string(tuned));
        EXPECT_LE(measure_max_error(system, evaluate(system, tuned), expected), tuning.tolerance);
        EXPECT_EQ(tuned.split.cutoff, tuning.cutoff.value_or(tuned.split.cutoff));
        EXPECT_EQ(tuned.split.alpha, tuning.alpha.value_or(tuned.split.alpha));
        EXPECT_EQ(tuned.split.kind, tuning.alpha ? SplitKind::Erfc : tuning.split.value_or(SplitKind::Prolate));
        EXPECT_EQ(tuned.window.smoothness, tuning.smoothness);
    }
}

TEST_P(Tuning, ExploitsErrorCancellationInWater) {
    const System system = water();
    const Parameters chosen = choose(system, {.tolerance = 4.5e-4, .cutoff = 1.0});
    const Parameters tuned =
        tune(system.atoms(), Cell(system.cell), options(system), {.tolerance = 4.5e-4, .cutoff = 1.0, .seconds = 0});
    EXPECT_LT(estimate_grid_cost(tuned) * std::pow(tuned.window.order, 3),
              estimate_grid_cost(chosen) * std::pow(chosen.window.order, 3));
}

TEST_P(Tuning, MatchesAnEnginesAccuracyOnFewerPoints) {
    const System liquid = water();
    for (const System& system : {liquid, liquid.as_dispersion(), chains(200, kTriclinic, 1),
                                 displace_randomly(rock_salt(0.564).repeated(3, 3, 3), 0.002, 1)}) {
        for (const int order : {4, 5}) {
            SpmeOptions classic{3.1, 1, {}, order, system.interaction};
            for (int a = 0; a < 3; ++a) classic.grid[a] = static_cast<int>(length(system.cell[a]) / 0.11);
            const Parameters rival = Parameters::spme(classic);
            const Parameters matched = match_accuracy(system.atoms(), system.lattice(), rival, options(system));
            SCOPED_TRACE(to_string(matched));
            classic.order = 12;
            const EwaldResult expected = evaluate(system, Parameters::spme(classic), Terms::Mesh);
            const auto measure_error = [&](const Parameters& parameters) {
                const EwaldResult actual = evaluate(system, parameters, Terms::Mesh);
                double sum = 0;
                for (int i = 0; i < system.size(); ++i)
                    sum += std::pow(length(actual.forces[i] - expected.forces[i]), 2);
                return sum;
            };
            EXPECT_LE(measure_error(matched), measure_error(rival));
            EXPECT_EQ(matched.split, rival.split);
            EXPECT_LT(estimate_grid_cost(matched), estimate_grid_cost(rival));
        }
    }
    EXPECT_TRUE(throws_error([&] { match_accuracy(liquid.atoms(), liquid.lattice(), prolate_parameters()); }, "erfc"));
}

TEST_P(Tuning, KeepsItsPromiseThroughNewCells) {
    for (const System& start : {molten_salt(3, 1), chains(150, kTriclinic, 2)}) {
        const Parameters tuned =
            tune(start.atoms(), Cell(start.cell), options(start), {.tolerance = 1e-4, .strain = 0.02, .seconds = 0.1});
        Plan plan = make_plan(start, tuned);
        for (const double stretch : {1.02, 0.98, 1.09, 0.85}) {
            const System system = start.deformed(cubic(stretch));
            EXPECT_EQ(plan.set_cell(Cell(system.cell)), std::abs(stretch - 1) > 0.05);
            EXPECT_EQ(plan.parameters().window, tuned.window);
            EXPECT_LE(measure_max_error(system, compute(plan, system), ewald_sum(system)), 1e-4) << stretch;
        }
        EXPECT_TRUE(throws_error([&] { plan.set_cell(Cell(start.cell * cubic(1.2))); }, "tune them again",
                                 ErrorCode::LimitExceeded));
    }
}

TEST_P(Tuning, SupportsAnElongatedCellWithFewIons) {
    for (const System& system :
         {spaced_charges(99, diagonal(0.52, 0.52, 25), 1), random_charges(99, diagonal(0.52, 0.52, 25), 2)}) {
        const Parameters tuned = tune(system.atoms(), system.lattice(), options(system), {.seconds = 0.1});
        EXPECT_LE(measure_max_error(system, evaluate(system, tuned), ewald_sum(system)), 1e-4);
    }
}

TEST_P(Tuning, RejectsUnsupportedRequests) {
    const System system = spaced_charges(100, cubic(2), 3);
    const auto try_tune = [&](const TuneOptions& tuning) {
        return [&, tuning] { tune(system.atoms(), Cell(system.cell), options(system), tuning); };
    };
    EXPECT_TRUE(throws_error(try_tune({.tolerance = 1e-5, .cutoff = 1.0, .alpha = 2.0}), "alpha and cutoff",
                             ErrorCode::LimitExceeded));
    EXPECT_TRUE(throws_error(try_tune({.strain = 0.5}), "strain"));
    EXPECT_TRUE(throws_error(try_tune({.smoothness = 0}), "smoothness"));
    EXPECT_TRUE(throws_error(try_tune({.tolerance = NAN}), "tolerance"));
}

TEST_P(Tuning, TimesEachStage) {
    const System system = water();
    PlanOptions timed = options(system);
    timed.time_stages = true;
    const Timing timing = time_step(system.atoms(), Cell(system.cell), classic_parameters(), timed,
                                    {.step_length = 0.05, .seconds = 0, .sorts = 3});
    const auto [atoms, pairs, spread, convolve, gather, lennard_jones] = timing.statistics.seconds;
    EXPECT_GT(std::min({atoms, pairs, spread, convolve, gather}), 0);
    EXPECT_GE(timing.statistics.sorts, 3);
    EXPECT_EQ(timing.statistics.device_bytes > 0, GetParam().device.kind == DeviceKind::Cuda);
}

TEST_P(Tuning, ExportsThePairTerm) {
    for (const Parameters& parameters : {classic_parameters(), prolate_parameters()}) {
        const PairPolynomial polynomial = pair_polynomial(parameters.split, GetParam().precision);
        for (const double r : {0.1, 0.4, 0.85}) {
            const auto evaluate_polynomial = [&](const std::vector<double>& coefficients) {
                double sum = 0;
                for (std::size_t k = coefficients.size(); k-- > 0;)
                    sum = sum * (2 * std::pow(r / polynomial.reach, 2) - 1) + coefficients[k];
                return sum;
            };
            const EwaldResult pair = evaluate({cubic(3), {{1 + r, 1, 1}, {1, 1, 1}}, {1, 1}}, parameters, Terms::Pairs);
            EXPECT_NEAR(pair.energy / kCoulombConstant, 1 / r - evaluate_polynomial(polynomial.potential),
                        get_rounding_tolerance());
            EXPECT_NEAR(pair.forces[0][0] / kCoulombConstant,
                        (std::pow(r, -3) + evaluate_polynomial(polynomial.force)) * r,
                        get_rounding_tolerance() / (r * r));
        }
    }
}

}  // namespace
}  // namespace ewaldine::test
