#pragma once

#include <algorithm>
#include <array>

#include "ewaldine/parameters.hpp"

namespace ewaldine {

/// The parameters that a plan had in its first cell and in its most recent ones. Returning to one of those cells, as
/// after a rejected volume move, then gives the same results to the bit.
class CellHistory {
public:
    struct Entry {
        Matrix cell;
        Parameters parameters;
        Precision precision;
    };

    /// Null if the cell is unknown.
    [[nodiscard]] const Entry* find_entry(const Matrix& cell) const {
        const auto entries = std::span(entries_).first(std::min(added_count_, entries_.size()));
        const auto found = std::ranges::find(entries, cell, &Entry::cell);
        return found == entries.end() ? nullptr : &*found;
    }

    void add_entry(const Entry& entry) {
        if (find_entry(entry.cell) != nullptr) return;
        entries_[added_count_ == 0 ? 0 : 1 + (added_count_ - 1) % (entries_.size() - 1)] = entry;
        ++added_count_;
    }

private:
    std::array<Entry, 5> entries_{};
    std::size_t added_count_ = 0;
};

}  // namespace ewaldine
