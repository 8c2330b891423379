// Cells that are periodic in two directions.
#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

EWALDINE_SUITE(Slabs);

/// Layers of opposite charge, volts apart.
System make_polar_slab(int count, const Matrix& cell, int axis, std::uint64_t seed) {
    System system = spaced_charges(count, cell, seed);
    for (int i = 0; i < count; ++i) system.charges[i] = (system.positions[i] * inverse(cell))[axis] > 0.5 ? 1 : -1;
    return system.as_slab(axis);
}

TEST_P(Slabs, MatchTheTwoDimensionalSum) {
    System isolated{.cell = cubic(1)};
    isolated.add({0.2, 0.3, 5}, 1);
    System monolayer = spaced_charges(30, diagonal(4, 3, 0.5), 5);
    for (Vector& r : monolayer.positions) r[2] = -7;
    System bilayer = rock_salt(0.56).repeated(1, 2, 2);
    static const std::vector<System> systems{make_polar_slab(40, kTriclinic, 0, 1),
                                             make_polar_slab(40, kTriclinic, 1, 2),
                                             make_polar_slab(40, diagonal(1, 1.2, 9), 2, 3),
                                             chains(8, kTriclinic, 4).as_slab(2),
                                             isolated.as_slab(2),
                                             monolayer.as_slab(2),
                                             bilayer.as_slab(1)};
    static std::vector<EwaldResult> expected;
    for (std::size_t k = 0; k < systems.size(); ++k) {
        if (k == expected.size()) expected.push_back(ewald_sum(systems[k]));
        for (const double tolerance : {1e-2, 1e-4, is_single_precision() ? 1e-5 : 1e-9}) {
            for (const SplitKind split : {SplitKind::Erfc, SplitKind::Prolate}) {
                const Parameters parameters = choose(systems[k], {.tolerance = tolerance, .split = split});
                EXPECT_LE(measure_max_error(systems[k], evaluate(systems[k], parameters), expected[k]), tolerance)
                    << k << ": " << to_string(parameters);
            }
        }
    }
}

TEST_P(Slabs, ASheetHasThePotentialOfTheConvention) {
    System sheet{.cell = cubic(0.5)};
    sheet.add({0, 0, 1}, 2);
    sheet.add({0.1, 0.3, 4}, 0);
    sheet = sheet.as_slab(2);
    const double expected = -2 * std::numbers::pi * kCoulombConstant * (2 / 0.25) * 3;
    EXPECT_NEAR(evaluate(sheet, get_min_tolerance()).potentials[1], expected, get_min_tolerance() * std::abs(expected));
}

TEST_P(Slabs, AreInvariantToTheOpenVectorAndTranslation) {
    const System system = chains(10, kTriclinic, 6).as_slab(2);
    const Parameters parameters = choose(system, {.tolerance = get_min_tolerance()});
    const EwaldResult expected = evaluate(system, parameters);
    System other = system;
    other.cell[2] = {0.3, 0.1, -0.01};
    EXPECT_TRUE(is_bitwise_equal(evaluate(other, parameters), expected));
    for (Vector& r : other.positions) r = r + Vector{3, -50, 123};
    EXPECT_LE(measure_max_error(system, evaluate(other, parameters), expected), 2 * get_min_tolerance());
}

TEST_P(Slabs, ForcesAndVirialAreDerivatives) {
    if (is_single_precision()) GTEST_SKIP() << "finite differences need double precision";
    const System system = chains(8, kTriclinic, 7).as_slab(1);
    Plan plan = make_plan(system, choose(system, {.tolerance = 1e-11}));
    const auto energy = [&](const System& changed) {
        plan.set_cell(changed.lattice());
        return plan.compute(changed.atoms()).energy;
    };
    expect_derivatives(system, compute(plan, system), energy, 1e-6);
}

TEST_P(Slabs, KeepThePromiseWhenStretchedAndTuned) {
    for (const System& system :
         {make_polar_slab(24, kTriclinic, 2, 8), spaced_charges(24, kTriclinic, 9).as_dispersion().as_slab(2)}) {
        Plan plan = make_plan(system, choose(system, {.thickness = 6}));
        const System wider = system.deformed(cubic(1.15));
        EXPECT_TRUE(plan.set_cell(wider.lattice()));
        EXPECT_LE(measure_max_error(wider, compute(plan, wider), ewald_sum(wider)), kDefaultTolerance);

        plan = make_plan(system, tune(system.atoms(), system.lattice(), options(system),
                                      {.seconds = 0.1, .interaction = system.interaction}));
        const Errors errors = compute_errors(system, atom_spacing(system), compute(plan, system), ewald_sum(system));
        EXPECT_LE(get_max_error(errors), kDefaultTolerance);
        EXPECT_GE(plan.estimate_error(system.atoms()).force, 0.8 * errors.force);
    }
}

TEST_P(Slabs, RejectIncompatibleInputs) {
    EXPECT_TRUE(throws_error([] { Cell(cubic(1), {true, false, false}); }, "two or three axes"));
    EXPECT_TRUE(throws_error([] { Cell({{{1, 0, 0}, {2, 0, 0}, {0, 0, 1}}}, {true, true, false}); }, "no area"));
    EXPECT_TRUE(throws_error([] { Cell(diagonal(1, 0, 1), {true, true, false}); }, "vector 1 is zero"));
    const System periodic = spaced_charges(20, cubic(2), 10);
    System system = periodic.as_slab(2);
    const Parameters parameters = choose(system, {});
    EXPECT_TRUE(throws_error([&] { make_plan(system, classic_parameters()); }, "open along axis 2"));
    EXPECT_TRUE(throws_error([&] { make_plan(periodic, parameters); }, "for a slab"));
    EXPECT_TRUE(throws_error([&] { choose(system, {.thickness = 0.5}); }, "more than the thickness"));
    EXPECT_TRUE(throws_error([&] { choose(periodic, {.thickness = 5}); }, "only a slab"));

    Plan plan = make_plan(system, parameters);
    const EwaldResult before = compute(plan, system);
    for (const int atom : {0, 7}) {
        System out_of_slab = system;
        out_of_slab.positions[atom][2] = atom == 0 ? -5 : 7;
        EXPECT_TRUE(throws_error([&] { compute(plan, out_of_slab); }, "greater thickness"));
        EXPECT_TRUE(throws_error([&] { Stages(plan).spread(out_of_slab.atoms()), plan.wait(); }, "greater thickness"));
    }
    const Vector distant_probe{0, 0, 9};
    double potential = 0;
    EXPECT_TRUE(throws_error(
        [&] { plan.compute(system.atoms(), {.probes = {vectors(distant_probe.data(), 1), scalars(&potential, 1)}}); },
        "greater thickness"));
    EXPECT_LE(measure_max_error(system, compute(plan, system), before), get_rounding_tolerance());
}

}  // namespace
}  // namespace ewaldine::test
