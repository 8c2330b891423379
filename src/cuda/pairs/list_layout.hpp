// The layout of a neighbour list in device memory.
//
// Atoms are sorted by bin into slots. Up to 16 consecutive slots of a column form a task, which one warp computes. A
// task is four clusters of four atoms, each with its own list and its own group of eight lanes. A row is the next entry
// for every lane. An entry names a source atom, its periodic image, and the cluster's atoms that exclude it. Every
// pair is listed for both its atoms, so no two warps write to one atom.
#pragma once

#include <cstdint>
#include <type_traits>

#include "backend/bin_grid.hpp"
#include "backend/exclusion_term.hpp"
#include "backend/lennard_jones_term.hpp"

namespace ewaldine::cuda {

inline constexpr int kClusterSize = 4;
inline constexpr int kGroupLanes = 8;
inline constexpr int kTaskClusters = 4;
inline constexpr int kTaskAtoms = kTaskClusters * kClusterSize;

/// A list's images lie in a window of 2 x 2 x 4, whose long side is along the columns.
inline constexpr int kWindowImages = 16;

EWALDINE_HD int encode_image(const Int3& in_window) { return in_window[0] | in_window[1] << 1 | in_window[2] << 2; }
EWALDINE_HD Int3 decode_image(int code) { return {code & 1, code >> 1 & 1, code >> 2}; }

/// From the lowest bit: an exclusion bit for each of the cluster's atoms, a slot within a segment, and an image.
using ListEntry = unsigned;
inline constexpr ListEntry kAllExcluded = (1U << kClusterSize) - 1;
inline constexpr int kImageShift = 28;
inline constexpr int kSegmentSlots = 1 << (kImageShift - kClusterSize);
inline constexpr ListEntry kSlotBits = (1U << kImageShift) - 1 - kAllExcluded;

/// Single precision uses fixed point, whose differences are exact and as fine anywhere in the cell.
template <class Real>
using Coordinate = std::conditional_t<sizeof(Real) == sizeof(float), std::uint32_t, double>;

/// A Cartesian position in units of ListGeometry::unit. `value` is a charge, or holds the bits of a type's index.
template <class Real>
struct alignas(16) SortedAtom {
    std::array<Coordinate<Real>, 3> position;
    Real value;
};

/// Where an atom was when the list was built, in units of 2^-32 of the cell's vectors.
struct alignas(16) ReferencePosition {
    static constexpr unsigned kPerturbed = 1U << 31;
    static constexpr unsigned kUncharged = 1U << 30;
    static constexpr unsigned kUnsorted = 1U << 29;

    std::array<std::uint32_t, 3> fraction;
    unsigned slot_and_flags;

    [[nodiscard]] EWALDINE_HD int get_slot() const { return static_cast<int>(slot_and_flags & (kUnsorted - 1)); }
};

struct alignas(16) TaskHeader {
    int first_slot;
    int count;        ///< Zero where the header is unused.
    int window_code;  ///< Of the cell itself within the lists' window.
    int row_count;    ///< Negative if the lists are not kept.
};

/// What follows from the cell of the current call.
template <class Real>
struct ListGeometry {
    Lattice lattice;
    unsigned layout_id;
    double skin;
    double radius;  ///< The cutoff and as much of the skin as the cell allows.
    double unit;    ///< A power of two, so that scaling a position does not round it.
    double inverse_unit;
    double shortest_vector;
    BinGrid grid;
    std::array<std::array<Coordinate<Real>, 3>, 3> vectors;
    Real unit_over_cutoff;
    /// In units: the search radius, and the distance below which the coordinates are too coarse for a pair.
    float search_radius;
    float min_distance;
    bool
        images_overlap;  ///< Whether two images of an atom can be within the cutoff, so an exclusion must name its own.
    bool is_usable;      ///< False if the cutoff takes in too many images.
};

struct ListStatistics {
    unsigned long long build_count;
    /// Of the last build: the tasks whose lists exceeded their capacity, and the most rows that one needed.
    int overflow_count;
    int max_row_count;
};

template <class Real>
struct ListState {
    unsigned layout_id;    ///< Of the last build. Zero forces a build.
    unsigned needs_build;  ///< Set by the update kernel, and cleared by the pair kernel.
    unsigned is_new_sort;  ///< Whether this call has sorted the atoms.
    std::array<unsigned, 4> chunks_claimed;
    std::array<unsigned, 4> chunks_done;
    Matrix build_vectors;
    double build_radius;
    ListStatistics statistics;
    ListGeometry<Real> geometry;
};

/// Sorted atoms. Uncharged ones follow all others, in a second layer of bins, and are never sources.
template <class Real>
struct SortedAtoms {
    ConstView positions;  ///< The caller's.
    ListState<Real>* state;
    SortedAtom<Real>* atoms;
    int* ids;
    MixingFactors<Real>* factors;  ///< It may be null.
    int* bin_starts;
    const int* uncharged_start;  ///< The element of `bin_starts` that ends the first layer.
    TaskHeader* tasks;
    int task_count;
    int segment_count;
};

/// What a pair kernel searches, and where it keeps the lists.
template <class Real>
struct ListView {
    SortedAtoms<Real> sources;
    SortedAtoms<Real> targets;  ///< The same, or probes.
    ExclusionListView exclusions;
    PerturbationMask perturbation_mask;
    ListEntry* entries;
    int capacity;  ///< Of each cluster's list, in entries.
    bool is_kept;  ///< Whether each task has its own lists. Otherwise each warp of the launch has.

    [[nodiscard]] EWALDINE_HD bool has_probes() const { return targets.atoms != sources.atoms; }
};

}  // namespace ewaldine::cuda
