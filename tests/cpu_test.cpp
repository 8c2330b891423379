// Tests specific to the CPU back end.
#include "cpu/runtime/targets.hpp"

#include <hwy/targets.h>

#include <cmath>
#include <utility>

#include "cpu/runtime/buffer.hpp"
#include "support/harness.hpp"
#include "support/test_thread_pool.hpp"

namespace ewaldine::test {
namespace {

/// Makes Highway dispatch to one target for the object's lifetime.
class ScopedTarget {
public:
    explicit ScopedTarget(std::int64_t target) { hwy::SetSupportedTargetsForTest(target); }
    ScopedTarget(const ScopedTarget&) = delete;
    ScopedTarget& operator=(const ScopedTarget&) = delete;
    ~ScopedTarget() { hwy::SetSupportedTargetsForTest(0); }
};

TEST(Cpu, EveryInstructionSetAgreesAtEveryOrder) {
    const System system = chains(100, kTriclinic, 1);
    const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
    for (int order = kMinOrder; order <= kMaxOrder; ++order) {
        const Parameters parameters{{SplitKind::Erfc, 1, 3.5}, {WindowKind::Prolate, order, 2, 1.5}, {21, 26, 30}};
        const auto run = [&](Precision precision) {
            Plan plan(Cell(system.cell), parameters, {.precision = precision, .exclusions = system.exclusions});
            return compute(plan, system);
        };
        const EwaldResult expected = run(Precision::Double);
        for (const std::int64_t target : targets) {
            const ScopedTarget scoped_target(target);
            SCOPED_TRACE(testing::Message() << hwy::TargetName(target) << ", order " << order);
            EXPECT_LE(measure_max_error(system, run(Precision::Double), expected), 1e-12);
            EXPECT_LE(measure_max_error(system, run(Precision::Single), expected), 1e-5);
        }
    }
}

TEST(Cpu, EveryInstructionSetAgreesOnABatch) {
    // The cluster gives an atom more neighbours than the SIMD queue holds.
    System system = spaced_charges(300, cubic(1), 3);
    system.cell = cubic(4);
    const EwaldResult exact = ewald_sum(system);
    const Atoms atoms = system.atoms();
    const Batch batch{atoms.positions, atoms.charges, tensors(system.cell[0].data(), 1)};
    for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
        const ScopedTarget scoped_target(target);
        for (const auto& [precision, tolerance] : {std::pair{Precision::Single, 1e-3}, {Precision::Double, 1e-8}}) {
            SCOPED_TRACE(testing::Message() << hwy::TargetName(target) << ", tolerance " << tolerance);
            BatchPlan plan({.tolerance = tolerance, .precision = precision});
            EwaldResult actual{.forces = std::vector<Vector>(system.size()),
                               .potentials = std::vector<double>(system.size())};
            const auto poison_outputs = [&] {
                actual.energy = NAN;
                actual.virial.fill({NAN, NAN, NAN});
                std::ranges::fill(actual.forces, Vector{NAN, NAN, NAN});
                std::ranges::fill(actual.potentials, NAN);
            };
            const BatchOutputs outputs{.energies = scalars(&actual.energy, 1),
                                       .forces = vectors(actual.forces[0].data(), actual.forces.size()),
                                       .potentials = scalars(actual.potentials.data(), actual.potentials.size()),
                                       .virials = tensors(actual.virial[0].data(), 1)};
            poison_outputs();
            plan.compute(batch, outputs);
            EXPECT_LE(measure_max_error(system, actual, exact), tolerance);
            // The potentials are linear in the charges, and the rest quadratic.
            poison_outputs();
            plan.differentiate(batch, {.charges = atoms.charges}, outputs);
            actual.energy /= 2;
            for (Vector& row : actual.virial) row = 0.5 * row;
            for (Vector& force : actual.forces) force = {force[0] / 2, force[1] / 2, force[2] / 2};
            EXPECT_LE(measure_max_error(system, actual, exact), tolerance);
        }
    }
}

TEST(Cpu, ListingTheDevicesKeepsDisabledInstructionsOff) {
    const System system = chains(100, kTriclinic, 2);
    const auto run = [&] {
        Plan plan(Cell(system.cell), prolate_parameters());
        return compute(plan, system);
    };
    hwy::DisableTargets(2 * hwy::SupportedAndGeneratedTargets().front() - 1);
    const EwaldResult before = run();
    devices();
    EXPECT_TRUE(is_bitwise_equal(run(), before));
    hwy::DisableTargets(0);
}

TEST(Cpu, WorksInsideTheCallersParallelRegion) {
    const System system = water();
    const auto run = [&] {
        Plan plan(Cell(system.cell), prolate_parameters(), {.exclusions = system.exclusions, .threads = 3});
        return compute(plan, system);
    };
    std::array<EwaldResult, 4> results;
#pragma omp parallel for num_threads(2)
    for (EwaldResult& result : results) result = run();
    for (const EwaldResult& result : results) EXPECT_TRUE(is_bitwise_equal(result, run()));
}

TEST(Cpu, RunsOnTheCallersPoolWithAnyWorkerCount) {
    System system = water();
    PlanOptions options{.exclusions = system.exclusions, .threads = 3};
    Plan reference_plan(Cell(system.cell), prolate_parameters(), options);
    for (const int size : {0, 2, 5}) {
        TestThreadPool pool(size);
        options.thread_pool = pool.get_interface();
        Plan plan(Cell(system.cell), prolate_parameters(), options);
        const double charge = std::exchange(system.charges[7], NAN);
        EXPECT_TRUE(throws_error([&] { compute(plan, system); }, "atom 7"));
        system.charges[7] = charge;
        EXPECT_TRUE(is_bitwise_equal(compute(plan, system), compute(reference_plan, system)));
        EXPECT_EQ(pool.get_start_count(), 2);
        EXPECT_TRUE(pool.is_idle());
    }
}

TEST(Cpu, PlansGridsWhoseSizesHaveNoUnbufferedTransform) {
    // Searching for such a transform would take FFTW longer than this test's timeout.
    const System system = chains(20, diagonal(30, 15, 1.2), 1);
    const auto run = [&](const std::array<int, 3>& grid) {
        Plan plan(system.lattice(), Parameters::spme({.alpha = 1, .cutoff = 4, .grid = grid, .order = 8}));
        return compute(plan, system, Terms::Mesh);
    };
    const EwaldResult expected = run({320, 160, 12});
    for (const std::array<int, 3>& grid : {std::array{330, 184, 12}, {1470, 154, 12}})
        EXPECT_LE(measure_max_error(system, run(grid), expected), 1e-6);
}

TEST(Cpu, RejectsAGridLargerThanMemory) {
    if (cpu::get_physical_memory() > 40ULL << 30) GTEST_SKIP() << "this machine could hold the largest grid";
    const Parameters largest = Parameters::spme({.alpha = 3, .cutoff = 1, .grid = {1024, 1024, 1024}, .order = 12});
    EXPECT_TRUE(throws_error([&] { Plan(Cell::cube(100), largest); }, "GB of memory", ErrorCode::OutOfMemory));
}

}  // namespace
}  // namespace ewaldine::test
