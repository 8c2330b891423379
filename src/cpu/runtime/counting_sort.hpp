#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/counting_sort.hpp"
#include "cpu/runtime/parallel_executor.hpp"

namespace ewaldine::cpu {

/// A parallel counting sort, with one chunk of items and one histogram for each thread. `count` computes the offsets,
/// and `for_each_chunk` then scatters the items. It is stable, so the order does not depend on the thread count.
class CountingSort {
public:
    /// Calls count(begin, end, counters), which must increment the counter of each item's bin.
    template <class Count>
    void count(const ParallelExecutor& executor, int item_count, int bin_count, const Count& count) {
        item_count_ = item_count;
        chunk_count_ = executor.size;
        stride_ = round_up<std::size_t>(bin_count, 16);
        counters_.reserve(chunk_count_ * stride_);
        starts_.reserve(bin_count + 1);
        for_each_chunk(executor, [&](int begin, int end, int* counters) {
            std::fill_n(counters, bin_count, 0);
            count(begin, end, counters);
        });
        int total = 0;
        for (int bin = 0; bin < bin_count; ++bin) {
            starts_[bin] = total;
            for (int chunk = 0; chunk < chunk_count_; ++chunk)
                total += std::exchange(counters_[chunk * stride_ + bin], total);
        }
        starts_[bin_count] = total;
    }

    /// Calls visit(begin, end, counters). After `count`, an item's sorted index is counters[bin]++.
    template <class Visit>
    void for_each_chunk(const ParallelExecutor& executor, const Visit& visit) {
        const auto get_chunk_begin = [&](int chunk) {
            return static_cast<int>(std::int64_t{item_count_} * chunk / chunk_count_);
        };
        executor.for_each(chunk_count_, [&](int chunk, int) {
            visit(get_chunk_begin(chunk), get_chunk_begin(chunk + 1), counters_.data() + chunk * stride_);
        });
    }

    /// Each bin's first sorted index, followed by the item count.
    [[nodiscard]] const int* starts() const { return starts_.data(); }

private:
    Buffer<int> counters_;
    Buffer<int> starts_;
    std::size_t stride_ = 0;
    int item_count_ = 0;
    int chunk_count_ = 0;
};

}  // namespace ewaldine::cpu
