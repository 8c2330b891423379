// Long runs, and running out of memory.
#include <malloc.h>

#include <cmath>
#include <cstdlib>

#include "support/allocations.hpp"
#include "support/device_array.hpp"
#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

EWALDINE_SUITE(Memory);

TEST_P(Memory, DoesNotGrowInAMillionSteps) {
    if (!is_single_precision() || !can_count_allocations())
        GTEST_SKIP() << "it runs in single precision, without a sanitizer";
    const System system = spaced_charges(8, cubic(2), 1);
    Plan plan = make_plan(system, Parameters::spme({2, 0.9, {8, 8, 8}, 4}));
    const auto copy = [](const System& atoms) {
        const double* first = atoms.positions[0].data();
        return DeviceArray(std::vector(first, first + 3 * atoms.size()), GetParam().device);
    };
    const std::array positions{copy(system), copy(displace_randomly(system, 0.5, 2))};
    const DeviceArray charges(system.charges, GetParam().device);
    const auto forces = copy(system);
    const auto measure_memory_after = [&](int steps) {
        for (int step = 0; step < steps; ++step) {
            const bool is_hundredth_step = step % 100 == 0;
            if (is_hundredth_step) plan.set_cell(Cell::cube(2 + 0.01 * std::sin(step)));
            plan.compute({positions[step / 10 % 2].view(3), charges.view(1)},
                         {.forces = forces.view(3),
                          .energy = is_hundredth_step,
                          .virial = is_hundredth_step,
                          .terms = is_hundredth_step ? Terms::All : Terms::Mesh});
        }
        plan.wait();
        return std::pair{mallinfo2().uordblks + mallinfo2().hblkhd, plan.statistics().device_bytes};
    };
    const auto [host, device] = measure_memory_after(10'000);
    const auto [later_host, later_device] = measure_memory_after(1'000'000);
    EXPECT_LE(later_host, host + 100'000);
    EXPECT_EQ(later_device, device);
}

/// Whether `action` failed with an out-of-memory error.
bool throws_out_of_memory(const std::function<void()>& action) {
    try {
        action();
        return false;
    } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::OutOfMemory) << error.what();
        return true;
    } catch (const std::bad_alloc&) {
        return true;
    }
}

TEST_P(Memory, APlanRecoversFromAnyHostAllocationFailure) {
    if (!can_count_allocations() || GetParam().device.kind != DeviceKind::Cpu)
        GTEST_SKIP() << "it needs the CPU, without a sanitizer";
    const System small = chains(20, kTriclinic, 1);
    const System large = water().repeated(2, 1, 1);
    const Parameters parameters = choose(large, {.tolerance = 1e-3});
    const auto grow = [&](Plan& plan) {
        plan.set_cell(large.lattice());
        plan.set_parameters(choose(large, {.tolerance = 1e-3}));
        plan.set_exclusions(large.exclusions);
        return compute(plan, large);
    };
    const EwaldResult expected = evaluate(large, parameters);
    int failures = 0;
    for (bool failed = true; failed; failures += failed ? 1 : 0) {
        Plan plan = make_plan(small, classic_parameters());
        compute(plan, small);
        fail_large_allocation(failures);
        failed = throws_out_of_memory([&] { grow(plan); });
        fail_large_allocation(-1);
        ASSERT_TRUE(is_bitwise_equal(grow(plan), expected)) << "after allocation " << failures;
    }
    EXPECT_GT(failures, 5);
}

#ifdef EWALDINE_WITH_CUDA
TEST_P(Memory, APlanRecoversFromAnyDeviceAllocationFailure) {
    if (GetParam().device.kind != DeviceKind::Cuda || std::getenv("EWALDINE_FILL_GPU") == nullptr)
        GTEST_SKIP() << "it fills the GPU, so it needs one to itself and EWALDINE_FILL_GPU=1";
    const System small = water();
    const System large = small.repeated(4, 4, 4);
    const Parameters parameters = choose(large, {.tolerance = 1e-3});
    const EwaldResult expected = evaluate(large, parameters);
    int failures = 0;
    for (std::size_t free_megabytes = 0; free_megabytes <= 64; free_megabytes += 4) {
        Plan plan = make_plan(small, classic_parameters());
        compute(plan, small);
        const auto grow = [&] {
            plan.set_cell(large.lattice());
            plan.set_parameters(parameters);
            plan.set_exclusions(large.exclusions);
            return compute(plan, large);
        };
        std::vector<std::shared_ptr<void>> filler_allocations;
        const auto allocate_filler = [&](std::size_t bytes) {
            void* memory = nullptr;
            return cudaMalloc(&memory, bytes) == cudaSuccess && filler_allocations.emplace_back(memory, cudaFree);
        };
        allocate_filler(free_megabytes << 20);
        for (std::size_t bytes = std::size_t{1} << 37; bytes >= 1 << 21;) bytes /= allocate_filler(bytes) ? 1 : 2;
        cudaGetLastError();
        if (free_megabytes > 0) filler_allocations.front().reset();
        failures += throws_out_of_memory(grow) ? 1 : 0;
        filler_allocations.clear();
        ASSERT_TRUE(is_bitwise_equal(grow(), expected)) << free_megabytes << " MB to spare";
    }
    EXPECT_GT(failures, 2);
}
#endif

}  // namespace
}  // namespace ewaldine::test
