// Plan lifecycle: changes of cell, atoms and parameters, array layouts, and bitwise reproducibility.
#include <algorithm>
#include <cmath>
#include <future>
#include <numbers>

#include "support/allocations.hpp"
#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

EWALDINE_SUITE(Plans);

TEST_P(Plans, HandleChangingAtoms) {
    Plan plan = make_plan({kTriclinic}, prolate_parameters());
    for (const int count : {6, 0, 6, 2000, 2000, 1999, 30, 0}) {
        static int seed = 0;
        const System system = random_charges(count, kTriclinic, ++seed);
        const EwaldResult ewald_result = compute(plan, system);
        if (count == 0) {
            EXPECT_TRUE(is_bitwise_equal(ewald_result, {}));
        } else {
            EXPECT_LE(measure_max_error(system, ewald_result, evaluate(system, prolate_parameters())),
                      get_rounding_tolerance());
        }
    }
}

/// Long enough for atoms to leave their tiles' margins, and for the GPU to sort them again.
TEST_P(Plans, HandleSmallAndLargeDisplacements) {
    System system = random_charges(6000, cubic(4), 1);
    const Parameters parameters = Parameters::spme({.alpha = 3, .cutoff = 1, .grid = {36, 32, 40}, .order = 5});
    const double spacing = atom_spacing(system);
    Plan plan = make_plan(system, parameters);
    Random random(2);
    for (int step = 0; step < 40; ++step) {
        system = displace_randomly(system, 0.015, step);
        if (step % 8 == 3) system.positions[1 + step] = random.in_cube(0, 4);
        if (step == 20) std::ranges::reverse(system.positions);
        if (step == 30) system.charges[7] = 40;
        const EwaldResult expected = evaluate(system, parameters, Terms::Mesh);
        EXPECT_LE(get_max_error(compute_errors(system, spacing, compute(plan, system, Terms::Mesh), expected)),
                  get_rounding_tolerance());
    }
}

TEST_P(Plans, KeepTheirPromiseThroughAnyCell) {
    const System large = spaced_charges(300, cubic(10), 3);
    const Parameters chosen = choose(large, {});
    Plan plan = make_plan(large, chosen);
    const Matrix shear{{{1, 0, 0}, {0.9, 1, 0}, {-0.4, 1.7, 1}}};
    for (const Matrix& deformation : {cubic(0.2), shear * cubic(0.2), shear, cubic(1), cubic(1.6)}) {
        const System system = large.deformed(deformation);
        const Parameters before = plan.parameters();
        const bool changed = plan.set_cell(Cell(system.cell));
        EXPECT_EQ(changed, plan.parameters().grid != before.grid || plan.parameters().window != before.window);
        EXPECT_EQ(plan.parameters().split, chosen.split);
        EXPECT_LE(measure_max_error(system, compute(plan, system), ewald_sum(system)), kDefaultTolerance);
    }
}

TEST_P(Plans, KeepTheirGridUnderABarostat) {
    // A rhombic dodecahedron's basis is reduced only by a tie, which any strain breaks.
    const System start = random_charges(500, {{{3, 0, 0}, {0, 3, 0}, {1.5, 1.5, 1.5 * std::numbers::sqrt2}}}, 4);
    for (const double tolerance : {1e-3, get_min_tolerance()}) {
        const Parameters chosen = choose(start, {.tolerance = tolerance});
        Plan plan = make_plan(start, chosen);
        for (const Matrix& strain : {cubic(1.03), cubic(0.97), Matrix{{{1, 0, 0}, {0.02, 1, 0}, {0.02, 0, 1.01}}}}) {
            const System system = start.deformed(strain);
            EXPECT_FALSE(plan.set_cell(Cell(system.cell)));
            EXPECT_EQ(plan.parameters(), chosen);
            EXPECT_LE(measure_max_error(system, compute(plan, system), ewald_sum(system)), tolerance);
        }
    }
}

TEST_P(Plans, NeverChangeExplicitParameters) {
    const System system = chains(20, kTriclinic, 5);
    Plan plan(Cell::cube(10), classic_parameters(), options(system));
    compute(plan, system);
    EXPECT_FALSE(plan.set_cell(Cell(system.cell)));
    EXPECT_EQ(plan.parameters(), classic_parameters());
    EXPECT_LE(measure_max_error(system, compute(plan, system), evaluate(system, classic_parameters())),
              get_rounding_tolerance());
}

TEST_P(Plans, AcceptNewParametersAndExclusions) {
    System system = chains(20, kTriclinic, 6);
    Plan plan = make_plan(system, classic_parameters());
    compute(plan, system);
    plan.set_parameters(prolate_parameters());
    EXPECT_TRUE(is_bitwise_equal(compute(plan, system), evaluate(system, prolate_parameters())));
    for (const std::size_t count : {7, 0}) {
        system.exclusions.resize(count);
        plan.set_exclusions(system.exclusions);
        EXPECT_TRUE(is_bitwise_equal(compute(plan, system), evaluate(system, prolate_parameters())));
    }
}

TEST_P(Plans, SkipAbsentOutputsAndAccumulate) {
    const System system = chains(50, kTriclinic, 7);
    Plan plan = make_plan(system, prolate_parameters());
    for (const Terms terms : {Terms::All, Terms::Mesh | Terms::Self | Terms::Background, Terms::Self, Terms::Pairs}) {
        const EwaldResult whole = compute(plan, system, terms);
        EwaldResult parts = whole;
        const View forces = vectors(parts.forces[0].data(), system.size());
        const View potentials = scalars(parts.potentials.data(), system.size());
        EXPECT_EQ(plan.compute(system.atoms(), {.forces = forces, .energy = false, .terms = terms}).energy, 0);
        parts.energy = plan.compute(system.atoms(), {.terms = terms}).energy;
        parts.virial = plan.compute(system.atoms(), {.energy = false, .virial = true, .terms = terms}).virial;
        plan.compute(system.atoms(), {.potentials = potentials, .energy = false, .terms = terms});
        EXPECT_LE(measure_max_error(system, parts, whole), get_rounding_tolerance());

        plan.compute(system.atoms(), {.forces = forces, .potentials = potentials, .accumulate = true, .terms = terms});
        for (int i = 0; i < system.size(); ++i) {
            parts.forces[i] = 0.5 * parts.forces[i];
            parts.potentials[i] /= 2;
        }
        EXPECT_LE(measure_max_error(system, parts, whole), get_rounding_tolerance());
    }
}

TEST_P(Plans, AcceptAnyArrayLayout) {
    System system = chains(50, kTriclinic, 8);
    const std::size_t count = system.size();
    std::vector<float> xyzq;
    for (std::size_t i = 0; i < count; ++i) {
        for (double& x : system.positions[i]) x = xyzq.emplace_back(static_cast<float>(x));
        system.charges[i] = xyzq.emplace_back(static_cast<float>(system.charges[i]));
    }
    const EwaldResult expected = evaluate(system, prolate_parameters());

    // Forces by component, as in Fortran, and potentials backwards.
    std::vector<float> forces(3 * count);
    std::vector<double> potentials(count);
    View by_component = vectors(forces.data(), count, 1);
    by_component.component_stride = static_cast<std::ptrdiff_t>(count);
    Plan plan = make_plan(system, prolate_parameters());
    const Result result = plan.compute({vectors(xyzq.data(), count, 4), scalars(xyzq.data() + 3, count, 4)},
                                       {.forces = by_component, .potentials = scalars(&potentials.back(), count, -1)});
    EXPECT_NEAR(result.energy, expected.energy, 1e-12 * std::abs(expected.energy));
    for (std::size_t i = 0; i < count; ++i) {
        EXPECT_EQ(potentials[count - 1 - i], expected.potentials[i]);
        const Vector force{forces[i], forces[count + i], forces[2 * count + i]};
        EXPECT_LE(length(force - expected.forces[i]), 2e-7 * (1000 + length(expected.forces[i])));
    }
}

TEST_P(Plans, AreBitwiseReproducibleOnAnyNumberOfThreads) {
    const System start = water().repeated(2, 2, 1);
    const Parameters parameters = choose(start, {});
    const auto run_trajectory = [&](int threads) {
        PlanOptions threaded = options(start);
        threaded.threads = threads;
        Plan plan(Cell(start.cell), parameters, threaded);
        std::vector<EwaldResult> results(4);
        for (int step = 0; step < 4; ++step) results[step] = compute(plan, displace_randomly(start, 0.03 * step, step));
        return results;
    };
    const std::vector<EwaldResult> first = run_trajectory(1);
    for (const int threads : {1, 2, 3, 7}) {
        const auto actual = run_trajectory(threads);
        ASSERT_EQ(actual.size(), first.size());
        for (std::size_t k = 0; k < first.size(); ++k)
            EXPECT_TRUE(is_bitwise_equal(actual[k], first[k])) << threads << " threads, step " << k;
    }
}

TEST_P(Plans, RunConcurrentlyOnSeveralThreads) {
    const auto run_task = [](int seed) {
        const System system = chains(100 + 150 * seed, kTriclinic * cubic(1 + 0.3 * seed), seed);
        return evaluate(system, 1e-4 * (1 + seed));
    };
    std::vector<std::future<EwaldResult>> futures(6);
    for (int seed = 0; seed < 6; ++seed) futures[seed] = std::async(std::launch::async, run_task, seed);
    for (int seed = 0; seed < 6; ++seed) EXPECT_TRUE(is_bitwise_equal(futures[seed].get(), run_task(seed)));
}

TEST_P(Plans, AllocateNothingInASteadyState) {
    if (!can_count_allocations()) GTEST_SKIP() << "allocations cannot be counted in this build";
    const System start = water();
    const System moved = displace_randomly(start, 0.02, 9).deformed(cubic(1.001));
    Plan plan = make_plan(start, choose(start, {}));
    EwaldResult ewald_result = compute(plan, start);
    const Request request{.forces = vectors(ewald_result.forces[0].data(), start.size()),
                          .potentials = scalars(ewald_result.potentials.data(), start.size()),
                          .virial = true};
    const Cell cell(moved.cell);
    const long before = allocation_count();
    plan.set_cell(cell);
    const double energy = plan.compute(moved.atoms(), request).energy;
    EXPECT_EQ(allocation_count() - before, 0);
    EXPECT_GT(before, 0);
    EXPECT_NE(energy, ewald_result.energy);
}

}  // namespace
}  // namespace ewaldine::test
