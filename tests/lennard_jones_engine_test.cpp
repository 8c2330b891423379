// The Lennard-Jones term in an engine's CUDA graphs.
#ifdef EWALDINE_WITH_CUDA

#include "support/engine.hpp"
#include "support/lennard_jones_sum.hpp"

namespace ewaldine::test {
namespace {

class LennardJonesEngine : public OnAStream {
protected:
    /// Its charges are small, so that the Coulomb terms do not hide the Lennard-Jones term's errors.
    static LennardJonesSystem make_system(LongRange long_range) {
        LennardJonesSystem source(spaced_charges(160, kTriclinic, 1), ParameterKind::Table);
        for (double& charge : source.system.charges) charge *= 0.1;
        source.add_bonded_pairs();
        source.options.long_range = long_range;
        if (long_range == LongRange::Mesh)
            source.options.mesh_parameters = Parameters::spme({4, 0.7, {30, 28, 36}, 6, Interaction::Dispersion});
        return source;
    }

    [[nodiscard]] Plan make_plan(const LennardJonesSystem& source, const Parameters& parameters) const {
        Plan plan = plan_on_stream(source.system, parameters);
        plan.set_lennard_jones(source.get_term());
        return plan;
    }

    /// Compares the outputs in `arrays` with those of a new plan on the CPU, in double precision.
    static testing::AssertionResult matches_cpu(const Arrays& arrays, const LennardJonesSystem& source,
                                                const Parameters& parameters) {
        Plan plan(
            source.system.lattice(), parameters,
            {.exclusions = source.system.exclusions, .monitor_accuracy = false, .lennard_jones = source.get_term()});
        return is_near({arrays.result.get()[0], arrays.read_result().forces},
                       compute_all_outputs(plan, source.system.atoms(), {}),
                       get_lennard_jones_tolerance(GetParam().precision));
    }
};

INSTANTIATE_TEST_SUITE_P(, LennardJonesEngine,
                         testing::Values(Target{Device::cuda(), Precision::Single},
                                         Target{Device::cuda(), Precision::Double}),
                         target_name);

TEST_P(LennardJonesEngine, AGraphRebuildsItsLists) {
    LennardJonesSystem source = make_system(LongRange::Tail);
    Parameters parameters = prolate_parameters();
    parameters.skin = 0.1;
    Plan plan = make_plan(source, parameters);
    Arrays arrays(source.system);
    const cuda::GraphExec graph = cuda::capture(stream(), [&] { plan.enqueue(arrays.atoms(), arrays.request()); });
    constexpr int kStepCount = 24;
    for (int step = 0; step < kStepCount; ++step) {
        if (step < 16) source.system = apply_shear_wave(source.system, 0.01);
        if (step == 20) std::ranges::reverse(source.system.positions);
        if (step == 22) plan.reset_neighbour_lists();
        arrays.set(source.system);
        replay(graph);
        ASSERT_TRUE(matches_cpu(arrays, source, parameters)) << "step " << step;
    }
    const Statistics statistics = plan.statistics();
    for (const std::size_t build_count : {statistics.list_builds, statistics.lennard_jones_list_builds}) {
        EXPECT_GE(build_count, 3);
        EXPECT_LE(build_count, kStepCount / 3);
    }
}

TEST_P(LennardJonesEngine, AGraphFollowsADeviceCellWithEveryTerm) {
    for (const LongRange long_range : {LongRange::Tail, LongRange::Mesh}) {
        LennardJonesSystem source = make_system(long_range);
        const System start = source.system;
        Plan plan = make_plan(source, classic_parameters());
        Arrays arrays(start);
        Array<Matrix> cell(1);
        Request request = arrays.request();
        request.device_cell = vectors(reinterpret_cast<double*>(cell.data()), 3, 3, Device::cuda());
        const cuda::GraphExec graph = cuda::capture(stream(), [&] { plan.enqueue(arrays.atoms(), request); });
        for (const Matrix& strain :
             {cubic(1), cubic(0.999), cubic(1.1), cubic(0.85), Matrix{{{1, 0, 0}, {0.1, 1, 0}, {0, 0, 0.99}}}}) {
            source.system = start.deformed(strain);
            arrays.set(source.system);
            cell.set({source.system.cell});
            plan.set_cell(Cell(start.deformed(cubic(0.995)).cell));
            replay(graph);
            EXPECT_TRUE(matches_cpu(arrays, source, classic_parameters())) << "strain " << strain[0][0];
        }
        plan.wait();
    }
}

TEST_P(LennardJonesEngine, AGraphReportsOverlapsAndNewParameters) {
    const LennardJonesSystem source = make_system(LongRange::None);
    Plan plan = make_plan(source, prolate_parameters());
    Arrays arrays(source.system);
    const cuda::GraphExec graph = cuda::capture(stream(), [&] { plan.enqueue(arrays.atoms(), arrays.request()); });
    System overlapping = source.system;
    overlapping.positions[41] = overlapping.positions[8] + Vector{1e-5, 0, 0};
    arrays.set(overlapping);
    replay(graph);
    EXPECT_TRUE(std::isnan(arrays.read_result().energy));
    EXPECT_TRUE(throws_error([&] { plan.wait(); }, "atoms 8 and 41 have a Lennard-Jones term"));
    arrays.set(source.system);
    replay(graph);
    EXPECT_TRUE(matches_cpu(arrays, source, prolate_parameters()));

    plan.set_lennard_jones(source.get_term());
    replay(graph);
    EXPECT_TRUE(throws_error([&] { plan.wait(); }, "capture it again"));
}

TEST_P(LennardJonesEngine, AMeshWithoutParametersNeedsOneCallBeforeTheCapture) {
    LennardJonesSystem source = make_system(LongRange::Mesh);
    source.options.mesh_parameters.reset();
    Plan plan = make_plan(source, prolate_parameters());
    const Arrays arrays(source.system);
    const auto enqueue = [&] { plan.enqueue(arrays.atoms(), arrays.request()); };
    EXPECT_TRUE(throws_error([&] { cuda::capture(stream(), enqueue); }, "make one call first"));
    const LennardJonesResult expected = compute_all_outputs(plan, source.system.atoms(), {});
    const cuda::GraphExec graph = cuda::capture(stream(), enqueue);
    replay(graph);
    EXPECT_TRUE(is_near({arrays.result.get()[0], arrays.read_result().forces}, expected,
                        get_lennard_jones_tolerance(GetParam().precision)));
}

TEST_P(LennardJonesEngine, APlanWithoutTheTermWritesAShorterDeviceResult) {
    const System system = make_system(LongRange::None).system;
    Plan plan = plan_on_stream(system, prolate_parameters());
    Arrays arrays(system);
    arrays.result.set({Result{.terms = {}, .lennard_jones = {1, 2, 3}}});
    plan.enqueue(arrays.atoms(), arrays.request());
    const Result result = arrays.result.get()[0];
    EXPECT_NE(result.energy, 0);
    EXPECT_EQ(result.lennard_jones.pairs, 1);
    EXPECT_EQ(result.lennard_jones.long_range, 3);
}

}  // namespace
}  // namespace ewaldine::test

#endif
