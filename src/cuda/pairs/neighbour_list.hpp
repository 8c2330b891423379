// Owns a cell list and the storage of its neighbour lists, which the pair kernel fills.
#pragma once

#include "backend/neighbour_list.hpp"
#include "cuda/pairs/cell_list.hpp"

namespace ewaldine::cuda {

/// The warps of a pair kernel's block, and the most on one multiprocessor.
inline constexpr int kPairWarps = 2;
inline constexpr int kMaxResidentPairWarps = 24;

struct NeighbourListOptions {
    int count;  ///< Of the atoms to sort.
    double cutoff;
    /// The distance between atoms where they are dense, and how many are charged. Both affect only speed.
    double atom_spacing;
    int charged_count;
    bool has_uncharged_targets = false;
};

template <class Real>
class NeighbourList final : public NeighbourListControl {
public:
    /// `context` must outlive this object.
    explicit NeighbourList(const Context& context) : context_(context) {}

    /// Enqueues the update of the cell list, for a pair kernel to follow. Throws if the cutoff takes in too many
    /// images. The result has no exclusions.
    ListView<Real> update(const NeighbourListOptions& options, CellListInput<Real> input, PackedError* error);
    /// The same for probes among the atoms of the last `update`.
    ListView<Real> update_probes(const ConstView& positions, const LatticeSource& lattice, PackedError* error);

    /// Call it when the exclusions change.
    void invalidate() { atoms_.invalidate(); }

    void reset() override;
    [[nodiscard]] std::size_t get_build_count() const override;
    void grow_if_overflowed() override;

private:
    const Context& context_;
    CellList<Real> atoms_;
    CellList<Real> probes_;
    CellListLayout layout_;
    ListView<Real> view_{};
    Buffer<ListEntry> kept_entries_;
    Buffer<ListEntry> temporary_entries_;
    int capacity_ = 0;         ///< As in ListView, before the limit on memory.
    unsigned idle_count_ = 0;  ///< The calls of grow_if_overflowed.
};

}  // namespace ewaldine::cuda
