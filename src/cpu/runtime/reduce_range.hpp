#pragma once

#include "core/portable.hpp"
#include "cpu/runtime/parallel_executor.hpp"

namespace ewaldine::cpu {

inline constexpr int kAtomsPerTask = 1024;

/// Calls visit(index) for each index below `count`.
template <class Visit>
void visit_range(const ParallelExecutor& executor, int count, const Visit& shared_visit) {
    executor.for_each(ceil_div(count, kAtomsPerTask), [&](int task, int) __attribute__((flatten)) {
        const Visit visit = shared_visit;  // Stores cannot alias a local copy.
        for (int i = task * kAtomsPerTask, end = std::min(count, i + kAtomsPerTask); i < end; ++i) visit(i);
    });
}

/// Calls visit(begin, end, sum) for chunks of the indices below `count`, and throws the minimum PackedError returned.
template <class Sum, class Visit>
Sum reduce_chunks(const ParallelExecutor& executor, int count, Buffer<Sum>& partials, const Visit& visit) {
    AtomicErrorSlot error;
    const Sum total =
        executor.sum(ceil_div(count, kAtomsPerTask), partials, [&](int task, int) __attribute__((flatten)) {
            Sum sum;
            error.report(visit(task * kAtomsPerTask, std::min(count, (task + 1) * kAtomsPerTask), sum));
            return sum;
        });
    error.check();
    return total;
}

/// Likewise with visit(index, sum) for each index.
template <class Sum, class Visit>
Sum reduce_range(const ParallelExecutor& executor, int count, Buffer<Sum>& partials, const Visit& shared_visit) {
    return reduce_chunks(executor, count, partials, [&](int begin, int end, Sum& sum) {
        const Visit visit = shared_visit;
        PackedError min_error = kNoError;
        for (int i = begin; i < end; ++i) min_error = std::min(min_error, visit(i, sum));
        return min_error;
    });
}

}  // namespace ewaldine::cpu
