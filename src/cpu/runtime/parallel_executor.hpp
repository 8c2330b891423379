// A work-stealing parallel for. Task results must not depend on the thread index or the thread count.
#pragma once

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "core/packed_error.hpp"
#include "cpu/runtime/buffer.hpp"
#include "cpu/runtime/openmp.hpp"
#include "cpu/runtime/thread_pool_adapter.hpp"

namespace ewaldine::cpu {

/// The threads of one call. OpenMP rebuilds its thread team when `size` changes, so all stages use one size.
struct ParallelExecutor {
    static constexpr int kMaxSize = 256;

    int size = 1;
    ThreadPoolAdapter* pool_adapter = nullptr;  ///< If null, OpenMP provides the threads.

    /// `work` counts atoms in a mesh step. One thread per 1,000 (about 25 microseconds) amortises its overhead.
    /// `threads` is the maximum, or 0 for OpenMP's default.
    static ParallelExecutor create_for_work(double work, int threads) {
        return {static_cast<int>(
            std::clamp(work / 1000, 1.0, 1.0 * std::min(threads > 0 ? threads : omp_get_max_threads(), kMaxSize)))};
    }

    /// Calls task(index, thread) for each index. Tasks must not throw.
    template <class Task>
    void for_each(int task_count, const Task& task) const {
        if (size == 1 || task_count == 1) {
            for (int index = 0; index < task_count; ++index) task(index, 0);
            return;
        }
        // Each thread starts on its own partition, still cached from the previous stage, then steals from the others.
        struct alignas(128) Partition {
            int next;
        };
        std::array<Partition, kMaxSize> partitions;
        const auto get_partition_begin = [&](int partition) {
            return static_cast<int>(std::int64_t{task_count} * partition / size);
        };
        for (int partition = 0; partition < size; ++partition)
            partitions[partition].next = get_partition_begin(partition);
        const int chunk_size = 1 + task_count / (32 * size);
        const auto work = [&](int thread) {
            for (int offset = 0; offset < size; ++offset) {
                const int partition = (thread + offset) % size;
                const int end = get_partition_begin(partition + 1);
                const std::atomic_ref next(partitions[partition].next);
                while (next.load(std::memory_order_relaxed) < end) {
                    const int first = next.fetch_add(chunk_size, std::memory_order_relaxed);
                    for (int index = first; index < std::min(first + chunk_size, end); ++index) task(index, thread);
                }
            }
        };
        const auto invoke = [](const void* data, int thread) { (*static_cast<decltype(&work)>(data))(thread); };
        if (pool_adapter != nullptr) return pool_adapter->run(invoke, &work);
        run_on_openmp_threads(size, invoke, &work);
    }

    /// Sums the tasks' return values in index order.
    template <class Sum, class Task>
    Sum sum(int task_count, Buffer<Sum>& partials, const Task& task) const {
        partials.reserve(task_count);
        for_each(task_count, [&](int index, int thread) { partials[index] = task(index, thread); });
        Sum total{};
        for (int index = 0; index < task_count; ++index) total += partials[index];
        return total;
    }
};

using SharedExecutor = std::shared_ptr<const ParallelExecutor>;

/// Stores the minimum PackedError that any thread reports.
class AtomicErrorSlot {
public:
    void report(PackedError error) {
        PackedError min_error = error_.load(std::memory_order_relaxed);
        while (error < min_error && !error_.compare_exchange_weak(min_error, error)) {
        }
    }
    void check() const { throw_if_error(error_); }

private:
    std::atomic<PackedError> error_ = kNoError;
};

}  // namespace ewaldine::cpu
