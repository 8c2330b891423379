// Keeps atoms sorted by bin from call to call. The device decides when to sort again, so a graph needs no host.
#pragma once

#include "cuda/pairs/list_layout.hpp"
#include "cuda/runtime/buffer.hpp"

namespace ewaldine::cuda {

/// A change in any of these forces a sort.
struct CellListLayout {
    int count = 0;  ///< Of the atoms to sort.
    Int3 bins{};
    int layer_count = 1;  ///< With one layer, uncharged atoms are left out.
    int task_size = kTaskAtoms;
    double cutoff = 0;
    Int3 source_bins{};  ///< Those that the atoms will search, which bound the range of the coordinates.

    bool operator==(const CellListLayout&) const = default;
};

inline int count_tasks(const CellListLayout& layout) {
    const int column_count = layout.layer_count * layout.bins[0] * layout.bins[1];
    return layout.count / layout.task_size + column_count;
}

template <class Real>
struct CellListInput {
    ConstView positions;
    LatticeSource lattice{};
    double skin = 0;
    ErrorKind position_error = ErrorKind::Position;
    const int* members = nullptr;  ///< The indices of the atoms to sort. Null stands for all.
    /// These four are by atom, and each may be absent. Without charges every atom counts as charged.
    ConstView charges{};
    PerturbationMask perturbation_mask{};
    const int* types = nullptr;
    const MixingFactors<Real>* factors = nullptr;
};

template <class Real>
class CellList {
public:
    /// Copies the atoms to their slots. It sorts them first if one has moved or changed too much for lists that were
    /// built after the last sort. The order within a bin is by index, so it is deterministic. Invalid positions are
    /// reported to `error` and left out. The result is valid until the next call.
    SortedAtoms<Real> update(const Context& context, const CellListLayout& layout, const CellListInput<Real>& input,
                             PackedError* error);

    /// Makes the next `update` sort.
    void invalidate() { ++layout_id_; }
    /// Likewise in stream order, which includes the replays of a graph.
    void invalidate_on_device(const Context& context);
    /// Blocks.
    [[nodiscard]] ListStatistics download_statistics(const Context& context) const;

private:
    CellListLayout layout_;
    unsigned layout_id_ = 1;
    Buffer<ListState<Real>> state_;
    Buffer<std::byte> arrays_;
    Buffer<int> counters_;
};

}  // namespace ewaldine::cuda
