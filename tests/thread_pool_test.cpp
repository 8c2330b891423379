// The parallel loop on a caller's thread pool. `make sanitize` also runs these tests under ThreadSanitizer.
#include <gtest/gtest.h>

#include <numeric>
#include <thread>
#include <vector>

#include "cpu/runtime/parallel_executor.hpp"
#include "support/test_thread_pool.hpp"

namespace ewaldine::test {
namespace {

TEST(ThreadPools, EachStageSeesTheWritesOfThePreviousOne) {
    constexpr int kStageCount = 300;
    constexpr int kTaskCount = 67;
    for (const int worker_count : {0, 1, 3, 6}) {
        TestThreadPool pool(worker_count);
        std::vector<int> source(kTaskCount);
        std::vector<int> target(kTaskCount);
        std::ranges::iota(source, 0);
        {
            cpu::ThreadPoolAdapter pool_adapter(pool.get_interface(), 4);
            const cpu::ParallelExecutor executor{4, &pool_adapter};
            for (int stage = 0; stage < kStageCount; ++stage) {
                executor.for_each(kTaskCount, [&](int index, int) {
                    target[index] = source[(index + 1) % kTaskCount] + 1;
                    std::this_thread::yield();  // Lets the workers take tasks on a machine with few cores.
                });
                std::swap(source, target);
            }
        }
        for (int index = 0; index < kTaskCount; ++index)
            EXPECT_EQ(source[index], (index + kStageCount) % kTaskCount + kStageCount) << worker_count << " workers";
    }
}

TEST(ThreadPools, NoTwoThreadsShareAThreadIndex) {
    constexpr int kTaskCount = 1000;
    TestThreadPool pool(6);
    for (int call = 0; call < 20; ++call) {
        cpu::ThreadPoolAdapter pool_adapter(pool.get_interface(), 3);
        std::array<int, 3> task_counts{};
        cpu::ParallelExecutor{3, &pool_adapter}.for_each(kTaskCount, [&](int, int thread) {
            ++task_counts.at(thread);
            std::this_thread::yield();
        });
        EXPECT_EQ(std::reduce(task_counts.begin(), task_counts.end()), kTaskCount);
    }
}

}  // namespace
}  // namespace ewaldine::test
