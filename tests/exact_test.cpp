// Agreement with the reference Ewald sum, with lattice constants, and with the energy's own derivatives.
#include <cmath>
#include <numbers>

#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

// Energies for unit charges: of an ion pair at unit distance, and of one charge in a unit cube.
constexpr double kMadelungRockSalt = 1.747564594633182;
constexpr double kMadelungCaesiumChloride = 1.762674773070988;
constexpr double kMadelungZincBlende = 1.638055053388789;
constexpr double kWignerCubic = 1.418648739740310;

System make_single_ion() { return {.cell = cubic(1), .positions = {{0.13, 0.52, 0.77}}, .charges = {1}}; }

TEST(PlainEwaldSum, GivesTheLatticeConstants) {
    EXPECT_NEAR(ewald_sum(rock_salt(2)).energy / kCoulombConstant, -4 * kMadelungRockSalt, 1e-13);
    EXPECT_NEAR(ewald_sum(make_single_ion()).energy / kCoulombConstant, -kWignerCubic, 1e-13);
}

EWALDINE_SUITE(Exact);

TEST_P(Exact, MadelungConstants) {
    const double root3 = std::numbers::sqrt3;
    const System primitive{{{{0, 1, 1}, {1, 0, 1}, {1, 1, 0}}}, {{0, 0, 0}, {1, 0, 0}}, {1, -1}};
    for (const auto& [system, constant] : {std::pair{rock_salt(2), kMadelungRockSalt},
                                           {rock_salt(2).repeated(3, 2, 4), kMadelungRockSalt},
                                           {primitive, kMadelungRockSalt},
                                           {caesium_chloride(2 / root3), kMadelungCaesiumChloride},
                                           {zinc_blende(4 / root3), kMadelungZincBlende}}) {
        // The second cutoff includes thousands of images.
        for (const std::optional<double> cutoff : {std::optional<double>{}, {14.0}}) {
            const EwaldResult result =
                evaluate(system, choose(system, {.tolerance = get_min_tolerance(), .cutoff = cutoff}));
            EXPECT_NEAR(result.energy / kCoulombConstant / system.size(), -constant / 2, get_min_tolerance());
            EXPECT_NEAR(result.potentials[0] / kCoulombConstant, -constant, get_min_tolerance());
        }
    }
}

TEST_P(Exact, WignerConstantAtSeveralSplits) {
    const System ion = make_single_ion();
    for (const SplitKind kind : {SplitKind::Erfc, SplitKind::Prolate}) {
        for (const double cutoff : {0.45, 1.0, 2.7}) {
            const EwaldResult result =
                evaluate(ion, choose(ion, {.tolerance = get_min_tolerance(), .cutoff = cutoff, .split = kind}));
            EXPECT_NEAR(result.energy / kCoulombConstant, -kWignerCubic, get_min_tolerance());
            for (int a = 0; a < 3; ++a) {
                for (int b = 0; b < 3; ++b) {
                    EXPECT_NEAR(result.virial[a][b] / kCoulombConstant, a == b ? -kWignerCubic / 3 : 0,
                                10 * get_min_tolerance());
                }
            }
        }
    }
}

TEST_P(Exact, TotalDoesNotDependOnTheSplit) {
    const System system = chains(40, kTriclinic, 1);
    const EwaldResult expected = ewald_sum(system);
    for (const SplitKind kind : {SplitKind::Erfc, SplitKind::Prolate}) {
        // From shorter than the longest exclusion to longer than the cell.
        for (const double cutoff : {0.22, 0.6, 1.3, 3.1}) {
            const EwaldResult result =
                evaluate(system, choose(system, {.tolerance = get_min_tolerance(), .cutoff = cutoff, .split = kind}));
            EXPECT_LE(measure_max_error(system, result, expected), get_min_tolerance()) << "cutoff " << cutoff;
        }
    }
}

TEST_P(Exact, EveryOrderConverges) {
    const System system = spaced_charges(150, kTriclinic, 2);
    const EwaldResult expected = ewald_sum(system);
    for (const WindowKind kind : {WindowKind::BSpline, WindowKind::Prolate}) {
        double previous = 0.2;
        for (int order = kMinOrder; order <= (kind == WindowKind::BSpline ? kMaxSplineOrder : kMaxOrder); ++order) {
            const Parameters parameters{{SplitKind::Erfc, 2.0, 2.8}, {kind, order, 1, 1.45}, {27, 25, 32}};
            const MaxError error = measure_max_error(system, evaluate(system, parameters), expected);
            EXPECT_LE(error, std::max(previous / 2, get_rounding_tolerance())) << "order " << order;
            previous = error;
        }
    }
}

TEST_P(Exact, RandomCellsAndSizes) {
    Random random(3);
    for (int trial = 0; trial < 30; ++trial) {
        const Matrix cell{random.uniform(0.4, 1) * random.direction() + Vector{1.2, 0, 0},
                          random.uniform(0.4, 1) * random.direction() + Vector{0, trial % 2 == 0 ? 1.9 : -1.9, 0},
                          random.uniform(0.4, 1) * random.direction() + Vector{0, 0, random.uniform(2, 9)}};
        const System system = chains(1 + trial * trial / 8, cell, trial);
        EXPECT_LE(measure_max_error(system, evaluate(system, get_min_tolerance()), ewald_sum(system)),
                  get_min_tolerance())
            << "trial " << trial;
    }
}

TEST_P(Exact, TermsSumToTheTotalAndCanBeComputedSeparately) {
    const System system = chains(30, kTriclinic, 4);
    Plan plan = make_plan(system, prolate_parameters());
    const EwaldResult whole = compute(plan, system);
    EwaldResult sum = compute(plan, system, Terms::None);
    for (const auto& [term, energy] : {std::pair{Terms::Mesh, whole.terms.mesh},
                                       {Terms::Pairs, whole.terms.pairs},
                                       {Terms::Self, whole.terms.self},
                                       {Terms::Exclusions, whole.terms.exclusions},
                                       {Terms::Background, whole.terms.background}}) {
        const EwaldResult part = compute(plan, system, term);
        EXPECT_NE(energy, 0);
        EXPECT_EQ(part.energy, energy);
        sum.energy += part.energy;
        for (int a = 0; a < 3; ++a) sum.virial[a] = sum.virial[a] + part.virial[a];
        for (int i = 0; i < system.size(); ++i) {
            sum.forces[i] = sum.forces[i] + part.forces[i];
            sum.potentials[i] += part.potentials[i];
        }
    }
    EXPECT_LE(measure_max_error(system, sum, whole), get_rounding_tolerance());
}

/// The derivatives must be those of the computed energy, so these grids are coarse enough to be far from exact.
/// Single precision is compared with differences that were taken in double.
TEST_P(Exact, OutputsAreTheEnergysDerivatives) {
    const System system = chains(6, kTriclinic, 5);
    const std::vector<Parameters> cases{
        Parameters::spme({.alpha = 4.5, .cutoff = 1.1, .grid = {10, 9, 12}, .order = 5}),
        {{SplitKind::Prolate, 0.8, 0, 14}, {WindowKind::Prolate, 6, 2, 1.3}, {8, 7, 10}}};
    for (const Parameters& parameters : cases) {
        const EwaldResult result = evaluate(system, parameters);
        PlanOptions in_double = options(system);
        in_double.precision = Precision::Double;
        Plan plan(Cell(system.cell), parameters, in_double);
        const auto compute_slope = [&](const auto& change) {
            const auto compute_energy = [&](double step) {
                const System changed = change(step);
                plan.set_cell(Cell(changed.cell));
                return plan.compute(changed.atoms()).energy;
            };
            constexpr double kStep = 2e-5;
            return (8 * (compute_energy(kStep) - compute_energy(-kStep)) -
                    (compute_energy(2 * kStep) - compute_energy(-2 * kStep))) /
                   (12 * kStep);
        };
        EwaldResult expected = result;
        for (int i = 0; i < system.size(); ++i) {
            for (int c = 0; c < 4; ++c) {
                const double derivative = compute_slope([&](double step) {
                    System changed = system;
                    (c < 3 ? changed.positions[i][c] : changed.charges[i]) += step;
                    return changed;
                });
                (c < 3 ? expected.forces[i][c] : expected.potentials[i]) = c < 3 ? -derivative : derivative;
            }
        }
        for (int entry = 0; entry < 9; ++entry) {
            expected.virial[entry / 3][entry % 3] = -compute_slope([&](double step) {
                Matrix strain = cubic(1);
                strain[entry / 3][entry % 3] += step;
                return system.deformed(strain);
            });
        }
        EXPECT_LE(measure_max_error(system, result, expected), is_single_precision() ? 2e-5 : 1e-8);
        EXPECT_GE(measure_max_error(system, result, ewald_sum(system)), 1e-3);
    }
}

}  // namespace
}  // namespace ewaldine::test
