// The format of a neighbour list: pages of segments, which the search writes and the pair kernels read.
#pragma once

#include <cstring>

#include "cpu/pairs/search_geometry.hpp"

namespace ewaldine::cpu {

/// A list entry is a neighbour's index times this. It is then an offset in scalars into both records and sums.
inline constexpr std::uint32_t kEntryScale = 4;

/// Neighbours of one cluster that lie in one periodic image. In a page it is followed by `entry_count` entries, and
/// then by a mask for each of the last `mask_count` of them. Bit i of a mask omits the pair with the cluster's atom i.
/// Both counts are multiples of the kernel's lane count.
struct Segment {
    int first_index;  ///< Of the cluster's atoms.
    int atom_count;
    Int3 image;
    int entry_count;
    int mask_count;
};

struct alignas(64) ListPage {
    static constexpr int kCapacity = 4094;
    static constexpr int kHeaderSize = sizeof(Segment) / sizeof(std::uint32_t);

    [[nodiscard]] Segment read_segment(int offset) const {
        Segment segment;
        std::memcpy(&segment, &words[offset], sizeof segment);
        return segment;
    }

    std::array<std::uint32_t, kCapacity> words;
    int size;       ///< The number of words in use.
    int next_page;  ///< For PagePool.
};

/// Receives the pages that a search fills.
class PageSink {
public:
    /// Returns a page for the search to overwrite.
    virtual ListPage& acquire_page() = 0;
    virtual void consume_page(const ListPage& page) = 0;

protected:
    ~PageSink() = default;
};

}  // namespace ewaldine::cpu
