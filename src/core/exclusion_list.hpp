// The list of excluded pairs.
#pragma once

#include <span>
#include <vector>

#include "core/portable.hpp"
#include "ewaldine/parameters.hpp"

namespace ewaldine {

/// Returns the pairs with i < j, sorted and without duplicates. Throws if one is malformed.
std::vector<Exclusion> canonicalize_exclusions(std::span<const Exclusion> exclusions);

/// Throws if an index is `atom_count` or more. Call it before building an ExclusionList, whose size depends on
/// the highest index.
void check_exclusion_indices(std::span<const Exclusion> exclusions, std::size_t atom_count);

/// Each atom's exclusion partners in CSR form, in host or device memory. Every pair appears twice.
struct ExclusionListView {
    const int* starts = nullptr;
    const int* partners = nullptr;
    const double* scales = nullptr;  ///< Null where all are zero.
    int atoms = 0;                   ///< Atoms with this index or higher have no partners.

    [[nodiscard]] EWALDINE_HD int begin(int atom) const { return atom < atoms ? starts[atom] : 0; }
    [[nodiscard]] EWALDINE_HD int end(int atom) const { return atom < atoms ? starts[atom + 1] : 0; }
};

/// Owns the arrays of an ExclusionListView in host memory. The constructor takes the result of canonicalize_exclusions.
struct ExclusionList {
    ExclusionList() = default;
    explicit ExclusionList(std::span<const Exclusion> canonical);

    [[nodiscard]] int atoms() const { return starts.empty() ? 0 : static_cast<int>(starts.size()) - 1; }
    [[nodiscard]] ExclusionListView view() const {
        return {starts.data(), partners.data(), scales.empty() ? nullptr : scales.data(), atoms()};
    }

    std::vector<int> starts;
    std::vector<int> partners;
    std::vector<double> scales;
};

}  // namespace ewaldine
