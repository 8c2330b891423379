// A plan inside an engine: the caller's device memory, streams, events and graphs.
#ifdef EWALDINE_WITH_CUDA
#include <cuda.h>

#include <random>

#include "cuda/distributed/export_lock.hpp"
#include "support/engine.hpp"
#include "support/states.hpp"

namespace ewaldine::test {
namespace {

EWALDINE_STREAM_SUITE(Engine);

TEST_P(Engine, OverwritesAndAccumulatesInDeviceAndPinnedMemory) {
    const System system = chains(200, kTriclinic, 1);
    const EwaldResult expected = evaluate(system, prolate_parameters());
    Plan plan = plan_on_stream(system, prolate_parameters());
    for (const bool pinned : {false, true}) {
        const Arrays arrays(system, pinned);
        Request request = arrays.request();
        plan.reset_neighbour_lists();  // `wait` has let the lists grow, which changes the order of the sums.
        plan.enqueue(arrays.atoms(), request);
        EXPECT_LE(measure_max_error(system, arrays.read_result(), expected), get_rounding_tolerance());
        EXPECT_NEAR(arrays.result.get()[0].terms.pairs, expected.terms.pairs, 1e-12 * std::abs(expected.terms.pairs));

        request.accumulate = true;
        plan.enqueue(arrays.atoms(), request);
        EwaldResult halved = arrays.read_result();
        for (Vector& force : halved.forces) force = 0.5 * force;
        for (double& potential : halved.potentials) potential /= 2;
        EXPECT_LE(measure_max_error(system, halved, expected), get_rounding_tolerance());
        EXPECT_NEAR(plan.wait().energy, halved.energy, 1e-12 * std::abs(halved.energy));
    }
}

TEST_P(Engine, AGraphTracksChargeStatesInASlab) {
    for (const int stride : {1, 9}) {
        States states(chains(200, kTriclinic, 11).as_slab(2), 2, stride);
        const std::vector weights{0.7, 0.3};
        const Parameters parameters = choose(states.system, {});
        Plan plan(states.system.lattice(), parameters,
                  {.device = Device::cuda(),
                   .precision = GetParam().precision,
                   .exclusions = states.system.exclusions,
                   .stream = stream()});
        Arrays first(states.state(0));
        Arrays second(states.state(1));
        const Array<double> energies(2);
        const std::array sets{first.atoms().charges, second.atoms().charges};
        const Atoms atoms{first.atoms().positions, {}, sets};
        Request request = first.request();
        request.states = {weights, scalars(energies.data(), 2, 1, Device::cuda())};
        plan.enqueue(atoms, request);
        const cuda::GraphExec graph = cuda::capture(stream(), [&] { plan.enqueue(atoms, request); });

        states.system = displace_randomly(states.system, 0.002, 12);
        states.charges[1][18] += 0.25;
        first.set(states.state(0));
        second.set(states.state(1));
        replay(graph);
        plan.wait();
        Plan new_plan = make_plan(states.system, parameters);
        EXPECT_LE(measure_max_error(states.system, first.read_result(), states.compute(new_plan, weights)),
                  get_rounding_tolerance());
        EXPECT_NEAR(energies.get()[1], states.energies[1], get_rounding_tolerance() * get_units(states.system).energy);
        if (stride == 1) continue;

        states.charges[1][19] += 0.25;
        second.set(states.state(1));
        replay(graph);
        EXPECT_TRUE(first.is_poisoned() && std::isnan(energies.get()[0]));
        EXPECT_TRUE(throws_error([&] { plan.wait(); }, "atom 19 differs"));
        plan.enqueue(atoms, request);
        EXPECT_LE(measure_max_error(states.system, first.read_result(), states.compute(new_plan, weights)),
                  get_rounding_tolerance());
        replay(graph);
        EXPECT_TRUE(throws_error([&] { plan.wait(); }, "capture it again"));
    }
}

TEST_P(Engine, ADeviceCellSupportsASlab) {
    const System start = chains(100, kTriclinic, 13).as_slab(0);
    const Parameters parameters = choose(start, {});
    const System system = apply_strain(start, 0, 1, 0.01);
    Array<Matrix> cell(1);
    cell.set({system.cell});
    const Arrays arrays(system);
    Request request = arrays.request();
    request.device_cell = vectors(reinterpret_cast<double*>(cell.data()), 3, 3, Device::cuda());
    Plan plan = make_plan(start, parameters);
    plan.enqueue(arrays.atoms(), request);
    EXPECT_LE(measure_max_error(system, arrays.read_result(), evaluate(system, parameters)), get_rounding_tolerance());
}

/// One host thread drives both clients, whose streams fork from the test's stream.
TEST_P(Engine, NeverBlocksAndSignalsWhenDone) {
    const System system = chains(200, kTriclinic, 2);
    Plan plan = plan_on_stream(system, classic_parameters());
    Arrays arrays(displace_randomly(system, 0.01, 3));
    plan.compute(arrays.atoms(), arrays.request());
    arrays.set(system);

    const cuda::Stream other = cuda::make_stream();
    const cuda::Event positions_ready = cuda::make_event();
    const cuda::Event forces_ready = cuda::make_event();
    std::atomic<int> calls = 0;
    Request request = arrays.request();
    request.signals = {positions_ready.get(), forces_ready.get(),
                       [](void* counter) { ++*static_cast<std::atomic<int>*>(counter); }, &calls};
    {
        const StreamBlocker blocker(other.get());
        check(cudaEventRecord(positions_ready.get(), other.get()), "recording");
        plan.set_cell(Cell(system.deformed(cubic(1.01)).cell));
        plan.set_cell(Cell(system.cell));
        plan.compute(arrays.atoms(), request);
        EXPECT_FALSE(plan.ready());
        EXPECT_EQ(cudaEventQuery(forces_ready.get()), cudaErrorNotReady);
        EXPECT_EQ(calls, 0);
    }
    plan.wait();
    EXPECT_TRUE(plan.ready());
    EXPECT_EQ(cudaEventQuery(forces_ready.get()), cudaSuccess);
    EXPECT_EQ(calls, 1);
    EXPECT_LE(measure_max_error(system, arrays.read_result(), evaluate(system, classic_parameters())),
              get_rounding_tolerance());
}

TEST_P(Engine, GraphsTrackMovingAtomsAndCharges) {
    // The second grid uses cuFFT.
    for (const std::array<int, 3> grid : {std::array{36, 32, 40}, {34, 32, 39}}) {
        System system = spaced_charges(3000, cubic(4), 4);
        const double spacing = atom_spacing(system);
        const Parameters parameters = Parameters::spme({.alpha = 3, .cutoff = 1, .grid = grid, .order = 5});
        Plan plan = plan_on_stream(system, parameters);
        Arrays arrays(system);
        const cuda::GraphExec graph = cuda::capture(stream(), [&] { plan.compute(arrays.atoms(), arrays.request()); });
        constexpr int kSteps = 24;
        for (int step = 0; step < kSteps; ++step) {
            system = displace_randomly(system, 0.012, step);
            if (step == 15) std::ranges::reverse(system.positions);
            if (step == 20) std::ranges::for_each(system.charges, [](double& charge) { charge *= 1000; });
            arrays.set(system);
            replay(graph);
            if (step % 5 == 0) {
                EXPECT_LE(
                    get_max_error(compute_errors(system, spacing, arrays.read_result(), evaluate(system, parameters))),
                    get_rounding_tolerance());
            }
        }
        EXPECT_GE(plan.statistics().sorts, 2);
        EXPECT_LE(plan.statistics().sorts, kSteps / 3);
    }
}

TEST_P(Engine, GraphsTrackADeviceCell) {
    System start = chains(100, kTriclinic, 5);
    start.cell[2] = start.cell[2] + start.cell[0];  // So that the grid's basis is not the caller's.
    const Parameters parameters = choose(start, {});
    Plan plan = plan_on_stream(start, parameters);
    Arrays arrays(start);
    Array<Matrix> cell(1);
    Request request = arrays.request();
    request.device_cell = vectors(reinterpret_cast<double*>(cell.data()), 3, 3, Device::cuda());
    const cuda::GraphExec graph = cuda::capture(stream(), [&] { plan.compute(arrays.atoms(), request); });
    for (const Matrix& strain : {cubic(1), cubic(1.02), Matrix{{{1, 0, 0}, {0.02, 1, 0}, {0, 0, 0.99}}}}) {
        const System system = start.deformed(strain);
        arrays.set(system);
        cell.set({system.cell});
        plan.set_cell(Cell(start.deformed(cubic(0.995)).cell));
        replay(graph);
        EXPECT_LE(measure_max_error(system, arrays.read_result(), evaluate(system, parameters)),
                  get_rounding_tolerance());
    }
    for (const auto& [invalid, substring] :
         {std::pair{start.cell * cubic(1.2), "strained past"}, {Matrix{}, "flat"}, {cubic(NAN), "not finite"}}) {
        cell.set({invalid});
        replay(graph);
        EXPECT_TRUE(arrays.is_poisoned());
        EXPECT_TRUE(throws_error([&] { plan.wait(); }, substring));
    }
}

TEST_P(Engine, InputErrorsNeverYieldValidResults) {
    const System valid = chains(200, kTriclinic, 6);
    System invalid = valid;
    invalid.positions[77][1] = NAN;
    Plan plan = plan_on_stream(valid, prolate_parameters());
    for (const Terms terms : {Terms::All, Terms::Mesh, Terms::Pairs}) {
        Arrays arrays(invalid);
        plan.compute(arrays.atoms(), arrays.request(terms));
        EXPECT_TRUE(arrays.is_poisoned());
        arrays.set(valid);
        plan.compute(arrays.atoms(), arrays.request(terms));
        EXPECT_TRUE(throws_error([&] { plan.wait(); }, "position of atom 77"));
        plan.compute(arrays.atoms(), arrays.request(terms));
        EXPECT_LE(measure_max_error(valid, arrays.read_result(), evaluate(valid, prolate_parameters(), terms)),
                  get_rounding_tolerance());
    }
}

TEST_P(Engine, StaleGraphsAreDetected) {
    const System system = chains(200, kTriclinic, 7);
    const Arrays arrays(system);
    const std::vector<std::function<void(Plan&)>> changes{[](Plan& plan) { plan.set_parameters(classic_parameters()); },
                                                          [](Plan& plan) { plan.set_cell(Cell::cube(2)); },
                                                          [](Plan& plan) { plan.set_exclusions({}); }};
    for (const auto& change : changes) {
        Plan plan = plan_on_stream(system, prolate_parameters());
        const auto step = [&] { plan.compute(arrays.atoms(), arrays.request()); };
        const cuda::GraphExec stale = cuda::capture(stream(), step);
        replay(stale);
        change(plan);
        EXPECT_NO_THROW(plan.wait());
        const cuda::GraphExec current = cuda::capture(stream(), step);
        replay(stale);
        EXPECT_TRUE(arrays.is_poisoned());
        EXPECT_TRUE(throws_error([&] { plan.wait(); }, "graph was replayed after"));
        replay(current);
        const EwaldResult replayed = arrays.read_result();
        EXPECT_LE(measure_max_error(system, replayed, compute(plan, system)), get_rounding_tolerance());
    }
}

TEST_P(Engine, GraphsOutliveTheirBuffersAndTheirPlan) {
    const System system = chains(50, kTriclinic, 8);
    const System larger = chains(400, kTriclinic, 9);
    const EwaldResult expected = evaluate(system, prolate_parameters());
    Arrays arrays(system);
    std::optional<Plan> plan = plan_on_stream(system, prolate_parameters());
    const cuda::GraphExec graph = cuda::capture(stream(), [&] { plan->compute(arrays.atoms(), arrays.request()); });
    compute(*plan, larger);
    compute(*plan, system);
    for (const bool destroyed : {false, true}) {
        if (destroyed) plan.reset();
        evaluate(larger, classic_parameters());  // It would reuse any memory that was freed.
        arrays.outputs.set(std::vector<std::array<double, 4>>(arrays.count));
        replay(graph);
        EXPECT_LE(measure_max_error(system, arrays.read_result(), expected), get_rounding_tolerance());
    }
}

TEST_P(Engine, ANewStreamWaitsForTheOldOneAndAFenceForBoth) {
    const System system = chains(50, kTriclinic, 14);
    const Arrays arrays(system);
    Plan plan = plan_on_stream(system, prolate_parameters());
    plan.compute(arrays.atoms(), arrays.request());
    plan.wait();
    const cuda::Stream other = cuda::make_stream();
    std::unique_ptr<Fence> fence;
    {
        const StreamBlocker blocker(stream());
        plan.set_stream(other.get());
        plan.enqueue(arrays.atoms(), arrays.request());
        fence = plan.record_fence();
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        EXPECT_FALSE(fence->is_complete());
        EXPECT_EQ(cudaStreamQuery(other.get()), cudaErrorNotReady);
    }
    fence->wait();
    EXPECT_TRUE(fence->is_complete());
    EXPECT_LE(measure_max_error(system, arrays.read_result(), evaluate(system, prolate_parameters())),
              get_rounding_tolerance());

    const cuda::GraphExec graph = cuda::capture(stream(), [&] {
        plan.set_stream(stream());
        EXPECT_TRUE(plan.is_capturing_graph());
        EXPECT_TRUE(throws_error([&] { plan.set_stream(other.get()); }, "being captured"));
        plan.enqueue(arrays.atoms(), arrays.request());
        fence = plan.record_fence();
    });
    replay(graph);
    plan.wait();
    EXPECT_FALSE(fence->is_complete());
}

TEST_P(Engine, PageableInputsMayChangeOnceEnqueueReturns) {
    System system = chains(200, kTriclinic, 15);
    Plan plan = plan_on_stream(system, prolate_parameters());
    const double expected = plan.compute(system.atoms()).energy;
    const auto delay = [](void* /*data*/) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
    check(cudaLaunchHostFunc(stream(), delay, nullptr), "delaying the stream");
    plan.enqueue(system.atoms());
    std::ranges::fill(system.charges, NAN);
    EXPECT_NEAR(plan.wait().energy, expected, get_rounding_tolerance() * std::abs(expected));
}

/// A call of the runtime outside a DeviceScope would bind the primary context of device 0 to the thread.
TEST_P(Engine, LeavesAThreadWithoutACudaContext) {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000, cudaEnableDefault), "loading");
    const auto expect_no_context = [&](const char* step) {
        CUcontext context = nullptr;
        reinterpret_cast<decltype(&cuCtxGetCurrent)>(function)(&context);
        EXPECT_EQ(context, nullptr) << "after " << step;
    };
    const System system = chains(50, kTriclinic, 16);
    const Arrays arrays(system);
    PlanOptions plan_options = options(system);
    plan_options.time_stages = true;
    std::jthread([&] {
        {
            // This grid uses cuFFT.
            Plan plan(system.lattice(), Parameters::spme({3, 1, {17, 16, 15}}), plan_options);
            compute(plan, system);
            plan.set_parameters(prolate_parameters());
            plan.estimate_error(arrays.atoms());
            Stages stages(plan);
            stages.spread(arrays.atoms());
            stages.forward_fft();
            plan.record_fence()->wait();
            EXPECT_TRUE(plan.ready() && !plan.is_capturing_graph() && plan.statistics().device_bytes > 0);
            expect_no_context("a plan's calls");
        }
        expect_no_context("a plan's destructor");
        time_step(system.atoms(), system.lattice(), prolate_parameters(), options(system), {.seconds = 0.001});
        expect_no_context("time_step");
        plan_options.exclusions = {};
        DistributedPlan(Ranks::threads(1)[0], system.lattice(), prolate_parameters(), plan_options)
            .compute(system.atoms());
        expect_no_context("a distributed plan");
        EXPECT_GT(BatchPlan({.device = plan_options.device}).workspace_bytes(10, 1, false), 0U);
        expect_no_context("a batch plan");
    });
}

TEST(ExportLocks, AreHeldFromAnImportersFirstMappingToItsEnd) {
    using cuda::ExportLock;
    const std::uint64_t id = std::random_device()();
    ExportLock exporter(id, ExportLock::Role::Exporter);
    {
        const ExportLock importer(id, ExportLock::Role::Importer);
        ASSERT_TRUE(exporter.is_open() && importer.is_open());
        exporter.unlink();
        EXPECT_FALSE(ExportLock(id, ExportLock::Role::Importer).is_open());
        EXPECT_TRUE(exporter.wait_until_released({}));
        importer.acquire();
        EXPECT_FALSE(exporter.wait_until_released(std::chrono::milliseconds(1)));
    }
    EXPECT_TRUE(exporter.wait_until_released({}));
}

TEST_P(Engine, RejectsCallsThatCannotBeAsynchronous) {
    const System system = chains(10, kTriclinic, 10);
    const Arrays arrays(system);
    Plan plan = plan_on_stream(system, prolate_parameters());
    EXPECT_TRUE(throws_error([&] { cuda::capture(stream(), [&] { plan.enqueue(system.atoms(), arrays.request()); }); },
                             "pageable"));
    EXPECT_TRUE(
        throws_error([&] { cuda::capture(stream(), [&] { plan.compute(arrays.atoms()); }); }, "nothing can return"));
    Result on_stack;
    EXPECT_TRUE(throws_error([&] { plan.compute(arrays.atoms(), {.device_result = &on_stack}); }, "device or pinned"));
    EXPECT_LE(measure_max_error(system, compute(plan, system), evaluate(system, prolate_parameters())),
              get_rounding_tolerance());
}

}  // namespace
}  // namespace ewaldine::test
#endif
