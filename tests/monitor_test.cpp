// Plans that keep their tolerance while the atoms and the cell change.
#include <cmath>
#include <numbers>

#include "support/device_array.hpp"
#include "support/harness.hpp"
#ifdef EWALDINE_WITH_CUDA
#include "support/engine.hpp"
#endif

namespace ewaldine::test {
namespace {

EWALDINE_SUITE(Monitoring);

/// Turns the water molecules' dipoles along a wave in z, with a probability of up to `fraction`.
System polarise_water(System system, double fraction) {
    Random random(3);
    for (int oxygen = 0; oxygen < system.size(); oxygen += 3) {
        const Vector centre = system.positions[oxygen];
        const double wave = std::cos(2 * std::numbers::pi * centre[2] / system.cell[2][2]);
        if (random.uniform() > fraction * std::abs(wave)) continue;
        system.positions[oxygen + 1] = centre + Vector{0.0816, 0, std::copysign(0.0577, wave)};
        system.positions[oxygen + 2] = centre + Vector{-0.0816, 0, std::copysign(0.0577, wave)};
    }
    return system;
}

TEST_P(Monitoring, ATunedCrystalKeepsTheToleranceWhenItMovesOrMelts) {
    const System crystal = rock_salt(0.564).repeated(4, 4, 4);
    const Parameters tuned = tune(crystal.atoms(), crystal.lattice(), options(crystal), {.seconds = 0.1});
    Random random(1);
    const EwaldResult expected = ewald_sum(crystal);
    PlanOptions unmonitored = options(crystal);
    unmonitored.monitor_accuracy = false;
    Plan fixed(crystal.lattice(), tuned, unmonitored);
    for (int k = 0; k < 10; ++k) {
        System moved = crystal;
        const Vector translation = random.in_cube();
        for (Vector& position : moved.positions) position = position + translation;
        EXPECT_LE(measure_max_error(crystal, compute(fixed, moved), expected), 1e-4) << "translation " << k;
    }
    Plan plan = make_plan(crystal, tuned);
    for (const double amplitude : {0.005, 0.02, 0.05, 0.1, 0.13}) {
        const System system = displace_randomly(crystal, amplitude, 2);
        EXPECT_LE(measure_max_error(system, compute(plan, system), ewald_sum(system)), 1e-4) << amplitude;
    }
    EXPECT_EQ(plan.parameters().split, tuned.split);
}

TEST_P(Monitoring, TunedWaterKeepsTheToleranceWhenItPolarises) {
    const System start = water();
    const Parameters tuned = tune(start.atoms(), start.lattice(), options(start), {.cutoff = 1.0, .seconds = 0.1});
    Plan plan = make_plan(start, tuned);
    compute(plan, start);
    EXPECT_EQ(plan.parameters(), tuned);
    for (const double fraction : {0.3, 1.0}) {
        const System system = polarise_water(start, fraction);
        EXPECT_LE(measure_max_error(system, compute(plan, system), ewald_sum(system)), 1e-4) << fraction;
        EXPECT_LE(plan.statistics().estimated_error, 1e-4);
    }
    EXPECT_EQ(plan.parameters().split, tuned.split);
}

TEST_P(Monitoring, RefinesTheMeshOnTheFirstCallAndRepeatsItself) {
    const System system = spaced_charges(400, kTriclinic, 1);
    const Parameters coarse = coarsen_grid(choose(system, {}));
    const EwaldResult expected = ewald_sum(system);
    PlanOptions unmonitored = options(system);
    unmonitored.monitor_accuracy = false;
    Plan fixed(system.lattice(), coarse, unmonitored);
    EXPECT_GT(measure_max_error(system, compute(fixed, system), expected), 2e-4);
    EXPECT_EQ(fixed.parameters(), coarse);
    EXPECT_TRUE(std::isnan(fixed.statistics().estimated_error));

    Plan plan = make_plan(system, coarse);
    const EwaldResult actual = compute(plan, system);
    EXPECT_LE(measure_max_error(system, actual, expected), 1e-4);
    EXPECT_EQ(plan.parameters().split, coarse.split);
    EXPECT_NEAR(plan.statistics().estimated_error / measure_max_error(system, actual, expected), 1, 0.2);
    EXPECT_LE(fixed.check_accuracy(system.atoms()), 1e-4);
    EXPECT_TRUE(is_bitwise_equal(compute(fixed, system), actual));
}

TEST_P(Monitoring, DetectsAnAbruptChangeInDeviceArrays) {
    const System dense = spaced_charges(2500, cubic(4), 5);
    System sparse = dense;
    for (int i = 0; i < sparse.size(); ++i) sparse.charges[i] *= i % 250 == 0 ? 1 : 0;
    const Parameters chosen = choose(dense, {});
    Plan plan = make_plan(dense, chosen);
    const double* first = dense.positions[0].data();
    const DeviceArray positions(std::vector(first, first + 3 * dense.size()), GetParam().device);
    plan.compute({positions.view(3), DeviceArray(dense.charges, GetParam().device).view(1)});
    EXPECT_EQ(plan.parameters(), chosen);
    EXPECT_GT(get_max_error(plan.estimate_error(sparse.atoms())), 1e-4);
    plan.compute({positions.view(3), DeviceArray(sparse.charges, GetParam().device).view(1)});
    EXPECT_LE(get_max_error(plan.estimate_error(sparse.atoms())), 1e-4);
}

TEST_P(Monitoring, DetectsASlowChangeOfAtomsOutsideItsSample) {
    System system = spaced_charges(300, cubic(2), 2);
    const DeviceArray<double> forces(std::vector<double>(3 * system.size()), GetParam().device);
    Plan plan = make_plan(system, choose(system, {}));
    compute(plan, system);
    const double first_estimate = plan.statistics().estimated_error;
    system.charges[1] = 40;
    int call_count = 0;
    for (; call_count < 20'000 && plan.statistics().estimated_error == first_estimate; ++call_count)
        plan.compute(system.atoms(), {.forces = forces.view(3)});
    EXPECT_GT(call_count, 100);
    EXPECT_LT(call_count, 20'000);
    EXPECT_LE(measure_max_error(system, compute(plan, system), ewald_sum(system)), 1e-4);
}

TEST_P(Monitoring, ReportsAnErrorThatTheSplitCausesByItself) {
    const System system = spaced_charges(300, cubic(2), 3);
    Parameters parameters = choose(system, {.tolerance = 1e-2, .split = SplitKind::Erfc});
    parameters.promise = choose(system, {}).promise.value_or(Promise{});
    Plan plan = make_plan(system, coarsen_grid(parameters));
    const MaxError error = measure_max_error(system, compute(plan, system), ewald_sum(system));
    EXPECT_GT(error, 1e-4);
    EXPECT_NEAR(plan.statistics().estimated_error / error, 1, 0.1);
    EXPECT_TRUE(throws_error([&] { make_plan(system, classic_parameters()).check_accuracy(system.atoms()); },
                             "from a tolerance"));
}

TEST_P(Monitoring, SwitchesToDoublePrecisionWhenCloseAtomsLoseTheirExclusions) {
    System system = spaced_charges(300, cubic(2), 4);
    for (int i = 0; i < 300; ++i) {
        system.add(system.positions[i] + Vector{1e-3, 1e-3, 0}, -system.charges[i]);
        system.exclusions.push_back({i, 300 + i});
    }
    Plan plan = make_plan(system, choose(system, {}));
    compute(plan, system);
    EXPECT_EQ(plan.precision(), GetParam().precision);
    plan.set_exclusions({});
    plan.compute(system.atoms(), {.terms = Terms::Mesh});
    EXPECT_EQ(plan.precision(), GetParam().precision);
    compute(plan, system);
    EXPECT_EQ(plan.precision(), Precision::Double);
}

TEST_P(Monitoring, ARejectedVolumeMoveRestoresTheEnergyBitwise) {
    const System start = molten_salt(3, 1);
    Plan plan = make_plan(start, tune(start.atoms(), start.lattice(), options(start), {.seconds = 0}));
    const auto compute_stretched = [&](double stretch) {
        const System system = start.deformed(cubic(stretch));
        plan.set_cell(system.lattice());
        plan.reset_neighbour_lists();
        return compute(plan, system);
    };
    const EwaldResult first = compute_stretched(1);
    for (const double accepted : {1.0, 1.005, 0.97, 1.04, 1.001}) {
        const EwaldResult before = compute_stretched(accepted);
        compute_stretched(accepted * 1.015);
        compute_stretched(accepted * 1.04);
        EXPECT_TRUE(is_bitwise_equal(compute_stretched(accepted), before)) << accepted;
    }
    EXPECT_TRUE(is_bitwise_equal(compute_stretched(1), first));
}

#ifdef EWALDINE_WITH_CUDA
EWALDINE_STREAM_SUITE(DeviceMonitoring);

TEST_P(DeviceMonitoring, RefinesInWaitAfterCallsThatDoNotBlock) {
    for (const System& system : {chains(200, kTriclinic, 1), chains(40, kTriclinic, 2).as_slab(1)}) {
        const Parameters coarse = coarsen_grid(choose(system, {}));
        Plan plan = plan_on_stream(system, coarse);
        const Arrays arrays(system);
        plan.enqueue(arrays.atoms(), arrays.request());
        EXPECT_EQ(plan.parameters(), coarse);
        plan.wait();
        EXPECT_NE(plan.parameters().grid, coarse.grid);
        plan.enqueue(arrays.atoms(), arrays.request());
        EXPECT_LE(measure_max_error(system, arrays.read_result(), ewald_sum(system)), 1e-4);
    }
}

TEST_P(DeviceMonitoring, ReportsTheErrorOfAReplayedGraph) {
    const System start = chains(200, kTriclinic, 3);
    const Parameters coarse = coarsen_grid(choose(start, {}));
    Plan plan = plan_on_stream(start, coarse);
    Arrays arrays(start);
    const cuda::GraphExec graph = cuda::capture(stream(), [&] { plan.enqueue(arrays.atoms(), arrays.request()); });
    // The second replay leaves some atoms outside their tiles.
    for (const System& system :
         {start, displace_randomly(start, 0.03, 4).with_charges(chains(200, kTriclinic, 5).charges)}) {
        arrays.set(system);
        replay(graph);
        plan.wait();
        EXPECT_NEAR(
            plan.statistics().estimated_error / measure_max_error(system, arrays.read_result(), ewald_sum(system)), 1,
            0.1);
        EXPECT_EQ(plan.parameters(), coarse);
    }
}
#endif

}  // namespace
}  // namespace ewaldine::test
