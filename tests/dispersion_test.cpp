// The sum of -C6 / r^6.
#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

EWALDINE_SUITE(Dispersion);

TEST_P(Dispersion, GivesTheCubicLatticeSums) {
    // The sums of r^-6 for a unit distance between neighbours, after Lennard-Jones and Ingham.
    const double f = std::sqrt(0.5);
    const double b = std::sqrt(1.0 / 3);
    for (const auto& [cell, sum] : {std::pair{cubic(1), 8.40192397482754},
                                    {Matrix{{{-b, b, b}, {b, -b, b}, {b, b, -b}}}, 12.2536678672923},
                                    {Matrix{{{0, f, f}, {f, 0, f}, {f, f, 0}}}, 14.4539210437445}}) {
        System crystal{.cell = cell, .interaction = Interaction::Dispersion};
        crystal.add({0.1, 0.2, 0.3}, 1);
        for (const System& system : {crystal, crystal.repeated(5, 4, 6)}) {
            const EwaldResult result = evaluate(system, get_min_tolerance());
            EXPECT_NEAR(result.energy / system.size(), -sum / 2, get_min_tolerance());
            EXPECT_NEAR(result.virial[1][1] / system.size(), -sum, 10 * get_min_tolerance());
        }
    }
}

TEST_P(Dispersion, KeepsTheTolerance) {
    System corner = spaced_charges(48, cubic(1), 4);
    corner.cell = cubic(4);
    System sparse = spaced_charges(30, kTriclinic, 5);
    for (int i = 0; i < sparse.size(); ++i) sparse.charges[i] *= i % 3 == 0 ? 1 : i % 3 == 1 ? 1e-3 : 0;
    static const std::vector<System> systems{spaced_charges(30, kTriclinic, 1).as_dispersion(),
                                             chains(7, kTriclinic, 2).as_dispersion(),
                                             random_charges(30, cubic(2), 3).as_dispersion(),
                                             corner.as_dispersion(),
                                             sparse.as_dispersion(),
                                             chains(7, kTriclinic, 6).as_dispersion().as_slab(0),
                                             displace_randomly(rock_salt(0.56), 0.02, 7).as_dispersion().as_slab(2)};
    static std::vector<EwaldResult> expected;
    for (std::size_t k = 0; k < systems.size(); ++k) {
        if (k == expected.size()) expected.push_back(ewald_sum(systems[k]));
        for (const double tolerance : {1e-2, 1e-3, 1e-4, is_single_precision() ? 2e-5 : 1e-8}) {
            for (const std::optional<double> cutoff : {std::optional<double>{}, {1.0}, {2.5}}) {
                const Parameters parameters = choose(systems[k], {.tolerance = tolerance, .cutoff = cutoff});
                EXPECT_LE(measure_max_error(systems[k], evaluate(systems[k], parameters), expected[k]), tolerance)
                    << k << ": " << to_string(parameters);
            }
        }
    }
}

TEST_P(Dispersion, WaterKeepsItsPrecisionAndTolerance) {
    System system = water().as_dispersion();
    for (const double hydrogen : {0.0, 0.005}) {
        for (int i = 0; i < system.size(); ++i) system.charges[i] = i % 3 == 0 ? 0.0512 : hydrogen;
        Plan plan = make_plan(system, choose(system, {}));
        EXPECT_EQ(plan.precision(), GetParam().precision);
        EXPECT_LE(get_max_error(plan.estimate_error(system.atoms())), kDefaultTolerance);
    }
}

TEST_P(Dispersion, ForcesAndVirialAreDerivatives) {
    if (is_single_precision()) GTEST_SKIP() << "finite differences need double precision";
    const System system = spaced_charges(30, kTriclinic, 8).as_dispersion();
    Parameters parameters = classic_parameters();
    parameters.split = {.cutoff = 1.6, .alpha = 3.6, .interaction = Interaction::Dispersion};
    Plan plan = make_plan(system, parameters);
    const auto energy = [&](const System& changed) {
        plan.set_cell(changed.lattice());
        return plan.compute(changed.atoms()).energy;
    };
    expect_derivatives(system, compute(plan, system), energy, 1e-6);
}

TEST_P(Dispersion, HandlesAtomsAtOnePointAndOtherUnits) {
    System system = spaced_charges(20, cubic(2), 9).as_dispersion();
    const EwaldResult expected = evaluate(system, kDefaultTolerance);
    System in_metres = system.deformed(cubic(1e-9));
    for (double& root : in_metres.charges) root *= 1e-27;
    EXPECT_NEAR(evaluate(in_metres, kDefaultTolerance).energy, expected.energy,
                2 * kDefaultTolerance * get_units(system).energy);

    Plan plan = make_plan(system, choose(system, {}));
    system.add(system.positions[3] + Vector{1e-6, 0, 0}, 0);
    const EwaldResult with_neutral_atom = compute(plan, system);
    EXPECT_EQ(with_neutral_atom.forces.back(), Vector{});
    EXPECT_LE(length(with_neutral_atom.forces[3] - expected.forces[3]),
              get_rounding_tolerance() * get_units(system).force);
    system.charges.back() = 1;
    EXPECT_TRUE(throws_error([&] { compute(plan, system); }, "atoms 3 and 20"));
    EXPECT_TRUE(throws_error([&] { choose(system, {.split = SplitKind::Prolate}); }, "erfc split"));
}

}  // namespace
}  // namespace ewaldine::test
