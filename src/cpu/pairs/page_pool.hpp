#pragma once

#include <atomic>

#include "cpu/pairs/list_page.hpp"

namespace ewaldine::cpu {

/// The memory of a neighbour list, from which several threads take pages.
class PagePool {
public:
    static constexpr int kNoPage = -1;

    /// Returns the index of an unused page, or kNoPage if there is none.
    int acquire_page() {
        const std::size_t index = demand_.fetch_add(1, std::memory_order_relaxed);
        return index < capacity_ ? static_cast<int>(index) : kNoPage;
    }

    void release_all() { demand_ = 0; }

    /// If requests since `release_all` have failed, makes room for them within `max_bytes`. Returns whether it
    /// reallocated, which loses the pages' contents.
    bool grow_to_demand(std::size_t max_bytes) {
        const std::size_t capacity = std::min(demand_ + demand_ / 4 + 1, max_bytes / sizeof(ListPage));
        if (demand_ <= capacity_ || capacity <= capacity_) return false;
        capacity_ = 0;
        pages_.reserve(capacity);
        capacity_ = capacity;
        return true;
    }

    ListPage& operator[](int index) const { return pages_[index]; }

private:
    Buffer<ListPage> pages_;
    std::size_t capacity_ = 0;
    std::atomic<std::size_t> demand_ = 0;
};

}  // namespace ewaldine::cpu
