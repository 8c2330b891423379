// Valid inputs that have broken other PME codes.
#include <cmath>

#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

EWALDINE_SUITE(HardInputs);

TEST_P(HardInputs, ExcludedPairSplitByTheBoundary) {
    const System split{cubic(2), {{0.05, 1, 1}, {1.95, 1, 1}}, {1, -1}, {{0, 1}}};
    const System whole{cubic(2), {{1.05, 1, 1}, {0.95, 1, 1}}, {1, -1}, {{0, 1}}};
    EXPECT_LE(measure_max_error(split, evaluate(split, get_min_tolerance()), ewald_sum(whole)), get_min_tolerance());
}

TEST_P(HardInputs, ExcludedPairHalfACellApart) {
    // Either image may be the excluded one, but both terms must use the same image.
    const System system{cubic(1), {{0, 0.2, 0.2}, {0.5, 0.2, 0.2}}, {1, -1}, {{0, 1}}};
    EwaldResult result = evaluate(system, choose(system, {.tolerance = get_min_tolerance(), .cutoff = 1.2}));
    const EwaldResult expected = ewald_sum(system);
    if (result.forces[0][0] * expected.forces[0][0] < 0) std::swap(result.forces[0], result.forces[1]);
    EXPECT_LE(measure_max_error(system, result, expected), get_min_tolerance());
}

TEST_P(HardInputs, ExcludedChargesAtOnePoint) {
    for (const double gap : {0.0, 1e-7, 1e-3}) {
        const System pair{cubic(2), {{0.7, 0.3, 1.1}, {0.7 + gap, 0.3, 1.1}}, {1, -1}, {{0, 1}}};
        const EwaldResult result = evaluate(pair, get_min_tolerance());
        EXPECT_NEAR(result.energy, 0, gap * gap * kCoulombConstant + get_min_tolerance() * kCoulombConstant);
        EXPECT_LE(measure_max_error(pair, result, ewald_sum(pair)), get_min_tolerance());
    }
}

TEST_P(HardInputs, NeutralAtomOnACharge) {
    System system = spaced_charges(20, kTriclinic, 1);
    system.add(system.positions[3], 0);
    const EwaldResult result = evaluate(system, get_min_tolerance());
    EXPECT_EQ(result.forces.back(), Vector{});
    EXPECT_NEAR(result.potentials.back(), result.potentials[3], 1000 * get_rounding_tolerance());
}

TEST_P(HardInputs, MostAtomsUncharged) {
    for (const auto& [molecules, stride] : {std::pair{4, 3}, {150, 3}, {150, 50}}) {
        System system = chains(molecules, kTriclinic, 14);
        for (int i = 0; i < system.size(); ++i) system.charges[i] *= i % stride == 1 ? 1 : 0;
        const EwaldResult expected = ewald_sum(system);
        for (const double cutoff : {0.7, 1.3}) {
            Plan plan = make_plan(system, choose(system, {.tolerance = get_min_tolerance(), .cutoff = cutoff}));
            EwaldResult result = compute(plan, system);
            EXPECT_LE(measure_max_error(system, result, expected), get_min_tolerance());
            // Errors count charged atoms only.
            for (int i = 0; i < system.size(); ++i)
                EXPECT_NEAR(result.potentials[i], expected.potentials[i],
                            10 * get_min_tolerance() * get_units(system).potential);
            std::ranges::fill(result.forces, Vector{NAN, NAN, NAN});
            result.energy =
                plan.compute(system.atoms(), {.forces = vectors(result.forces[0].data(), system.size())}).energy;
            EXPECT_LE(measure_max_error(system, result, expected), get_min_tolerance());
            EXPECT_EQ(result.forces[0], Vector{});
        }
    }
}

TEST_P(HardInputs, ManyAndDistantExclusions) {
    System system = spaced_charges(700, cubic(2), 2);
    for (int j = 1; j < system.size(); ++j) system.exclusions.push_back({j % 3 == 0 ? 0 : j - 1, j, j % 5 * 0.25});
    for (const double cutoff : {0.5, 1.4}) {
        const EwaldResult result =
            evaluate(system, choose(system, {.tolerance = get_min_tolerance(), .cutoff = cutoff}));
        EXPECT_LE(measure_max_error(system, result, ewald_sum(system)), get_min_tolerance());
    }
}

TEST_P(HardInputs, RepeatedExclusionsCountOnce) {
    const System once = chains(10, kTriclinic, 3);
    System repeated = once;
    for (const auto& [i, j, scale] : once.exclusions) {
        repeated.exclusions.insert(repeated.exclusions.end(), {{i, j, scale}, {j, i, scale}});
    }
    EXPECT_TRUE(is_bitwise_equal(evaluate(repeated, classic_parameters()), evaluate(once, classic_parameters())));
}

TEST_P(HardInputs, AtomsManyCellsAway) {
    const System system = chains(30, kTriclinic, 4);
    System moved = system;
    moved.positions[0] = moved.positions[0] + 3 * system.cell[1];
    moved.positions[5] = moved.positions[5] + Vector{1000, -1000, 3} * system.cell;
    EXPECT_LE(measure_max_error(system, evaluate(moved, prolate_parameters()), evaluate(system, prolate_parameters())),
              std::max(get_rounding_tolerance(), 1e-11));
}

TEST_P(HardInputs, CoordinatesOnTheBoundary) {
    System system = spaced_charges(30, cubic(2), 5);
    system.positions[0] = {};
    const EwaldResult expected = ewald_sum(system);
    const Parameters parameters = choose(system, {.tolerance = get_min_tolerance()});
    for (const double x : {0.0, -0.0, -1e-20, 1e-300, 2.0, std::nextafter(2.0, 0.0), -2.0, 4.0}) {
        system.positions[0] = {x, x, x};
        EXPECT_LE(measure_max_error(system, evaluate(system, parameters), expected), get_min_tolerance()) << x;
    }
    const double below = std::nextafter(2.0F, 0.0F);
    system.positions[0] = {below, below, below};
    EXPECT_LE(measure_max_error(system, evaluate(system, parameters), ewald_sum(system)), get_min_tolerance());
}

TEST_P(HardInputs, OneLatticeInSeveralBases) {
    const System system = chains(60, kTriclinic, 6);
    const EwaldResult expected = ewald_sum(system);
    const auto get_cost = [](const Parameters& p) { return 1.0 * p.grid[0] * p.grid[1] * p.grid[2]; };
    const double plain_cost = get_cost(choose(system, {.tolerance = get_min_tolerance()}));
    for (const Matrix& change : {Matrix{{{1, 0, 0}, {1, 1, 0}, {0, 2, 1}}}, Matrix{{{0, 1, 0}, {1, 0, 0}, {0, 0, 1}}},
                                 Matrix{{{1, 0, 0}, {37, 1, 0}, {-20, 11, 1}}}}) {
        System rebased = system;
        rebased.cell = change * system.cell;
        const Parameters parameters = choose(rebased, {.tolerance = get_min_tolerance()});
        EXPECT_LE(measure_max_error(system, evaluate(rebased, parameters), expected), get_min_tolerance());
        EXPECT_LE(get_cost(parameters), 2 * plain_cost);
    }
    const System rotated = system.deformed({{{0.6, 0.8, 0}, {0, 0, 1}, {0.8, -0.6, 0}}});
    EXPECT_LE(measure_max_error(rotated, evaluate(rotated, get_min_tolerance()), ewald_sum(rotated)),
              get_min_tolerance());
}

TEST_P(HardInputs, GridNarrowerThanTheWindow) {
    // With this split length the mesh term is so smooth that even these grids are accurate.
    const System system = spaced_charges(12, cubic(1), 7);
    const EwaldResult expected = ewald_sum(system);
    for (const std::array<int, 3> grid : {std::array{1, 1, 1}, {1, 2, 3}, {3, 1, 2}, {2, 5, 1}, {4, 4, 4}}) {
        for (const int order : {3, 5, 8, 12}) {
            const Parameters parameters = Parameters::spme({.alpha = 0.6, .cutoff = 9, .grid = grid, .order = order});
            EXPECT_LE(measure_max_error(system, evaluate(system, parameters), expected),
                      is_single_precision() ? 2e-5 : 1e-10);
        }
    }
}

TEST_P(HardInputs, WindowFarWiderThanTheSplitNeeds) {
    // Deconvolving this window strongly amplifies the highest modes and their rounding errors.
    const System system = spaced_charges(200, kTriclinic, 8);
    const Parameters parameters{{SplitKind::Prolate, 0.9, 0, 10}, {WindowKind::Prolate, 14, 1, 1.0}, {16, 16, 18}};
    EXPECT_LE(measure_max_error(system, evaluate(system, parameters), ewald_sum(system)), 2e-3);
}

TEST_P(HardInputs, NoCharges) {
    System system = chains(5, kTriclinic, 9);
    std::ranges::fill(system.charges, 0);
    const EwaldResult zeros{.forces = std::vector<Vector>(system.size()),
                            .potentials = std::vector<double>(system.size())};
    EXPECT_TRUE(is_bitwise_equal(evaluate(system, kDefaultTolerance), zeros));
    EXPECT_TRUE(is_bitwise_equal(evaluate(System{}, kDefaultTolerance), {}));
}

TEST_P(HardInputs, ChargesAndLengthsOfAnyScale) {
    const System plain = chains(40, kTriclinic, 10);
    for (const auto& [charge_unit, length_unit] : {std::pair{1e6, 1.0}, {1e-6, 1.0}, {1.0, 1e4}, {1.6e-19, 1e-9}}) {
        System system = plain.deformed(cubic(length_unit));
        Plan plan = make_plan(system, choose(system, {.tolerance = get_min_tolerance()}));
        compute(plan, system);  // The plan's previous call used different charges.
        for (double& charge : system.charges) charge *= charge_unit;
        EXPECT_LE(measure_max_error(system, compute(plan, system), ewald_sum(system)), get_min_tolerance())
            << charge_unit;
    }
}

TEST_P(HardInputs, VeryManyLikeChargesInOneGridCell) {
    // Copies of 20 charges: the mesh term scales with their number, and no accumulator may overflow.
    constexpr int kCopies = 5000;
    System originals = random_charges(20, cubic(0.01), 11);
    originals.cell = cubic(2);
    std::ranges::fill(originals.charges, 1);
    System copies{.cell = originals.cell};
    for (int i = 0; i < kCopies * originals.size(); ++i) copies.add(originals.positions[i % originals.size()], 1);
    for (const Parameters& parameters : {classic_parameters(), prolate_parameters()}) {
        const EwaldResult small = evaluate(originals, parameters, Terms::Mesh);
        const EwaldResult large = evaluate(copies, parameters, Terms::Mesh);
        EXPECT_NEAR(large.energy / small.energy / kCopies / kCopies, 1, get_rounding_tolerance());
        EXPECT_NEAR(large.potentials.back() / small.potentials.back() / kCopies, 1, get_rounding_tolerance());
    }
}

TEST_P(HardInputs, ClosePairsInALargeCell) {
    System system = random_charges(2000, cubic(20), 12);
    for (int i = 0; i < 20; ++i) system.add(system.positions[i] + Vector{0.2, 0.1, 0.05}, 1);
    EXPECT_LE(measure_max_error(system, evaluate(system, 2e-5), ewald_sum(system)), 2e-5);

    // Two small droplets, a micrometre apart.
    System distant = spaced_charges(200, cubic(1.3), 13);
    for (int i = 100; i < 200; ++i) distant.positions[i][2] += 1000;
    distant.cell = diagonal(2, 2, 1700);
    PlanOptions in_double = options(distant);
    in_double.precision = Precision::Double;
    const Parameters parameters = choose(distant, {});
    Plan reference(Cell(distant.cell), parameters, in_double);
    EXPECT_LE(measure_max_error(distant, evaluate(distant, parameters, Terms::Pairs),
                                compute(reference, distant, Terms::Pairs)),
              get_rounding_tolerance());
}

}  // namespace
}  // namespace ewaldine::test
