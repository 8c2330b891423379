// The vectorised neighbour search. It reads reference positions alone, so repeating it gives the same pages.
#pragma once

#include "core/exclusion_list.hpp"
#include "cpu/pairs/cell_list.hpp"
#include "cpu/pairs/list_page.hpp"
#include "cpu/pairs/pair_blocks.hpp"

namespace ewaldine::cpu {

/// A column that the clusters of another one search.
struct ColumnVisit {
    const int* bin_starts;
    int slot_to_index;
    BinRange bins;  ///< As SearchGeometry::get_neighbour_bins.
    std::array<int, 2> image;
    bool is_own_column;
};

/// The pairs that a search omits, besides each atom with itself.
struct OmittedPairs {
    ExclusionListView exclusions;
    const int* slots = nullptr;  ///< For each atom below `exclusions.atoms`. It is -1 for an atom that is no source.
    /// For each source's slot, or null. All pairs of two perturbed atoms are omitted.
    const std::uint8_t* perturbed = nullptr;
    /// The current lattice, if two images of one atom can be within the cutoff, and otherwise null. An exclusion then
    /// applies to the image that is nearest in `positions`.
    const Lattice* overlapping_lattice = nullptr;
    ConstView positions;
};

struct SearchTask {
    const SearchGeometry& geometry;
    const SortedAtoms& sources;
    const SortedAtoms& targets;  ///< They form the clusters. It may be the same object as `sources`.
    OmittedPairs omitted;
    /// With blocks, the search covers the forward half shell, and indices refer to the arrays of block `block`.
    /// Without, it covers the full shell, and indices are slots.
    const PairBlocks* blocks;
    int block;
    int lane_count;  ///< Of the kernel that will read the pages.

    // Scratch memory of the calling thread.
    ColumnVisit* visits;  ///< One for each column within reach.
    std::uint8_t* marks;  ///< One for each source, and kMarkPadding more. All are zero before and after a search.
};

inline constexpr int kMarkPadding = 8;

/// Lists the neighbours of the clusters in the columns `xs` by `ys`.
void search_columns(const SearchTask& task, const BinRange& xs, const BinRange& ys, PageSink& sink);

}  // namespace ewaldine::cpu
