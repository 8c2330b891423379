#pragma once

#include <algorithm>
#include <utility>

namespace ewaldine {

/// A stable counting sort on one thread, in two passes over the items.
/// for_each(visit) must call visit(bin, store) for each item, where store(index) writes the item at its sorted index.
/// `starts` has bin_count + 1 elements. It receives each bin's first index, counting from `first_index`, and the end.
template <class Index, class ForEach>
inline __attribute__((always_inline)) void counting_sort(Index* starts, int bin_count, int first_index,
                                                         const ForEach& for_each) {
    std::fill_n(starts, bin_count + 1, 0);
    Index* next = starts + 1;
    for_each([next](int bin, const auto& /*store*/) { ++next[bin]; });
    Index index = starts[0] = first_index;
    for (int bin = 0; bin < bin_count; ++bin) index += std::exchange(next[bin], index);
    for_each([next](int bin, const auto& store) { store(next[bin]++); });
}

}  // namespace ewaldine
