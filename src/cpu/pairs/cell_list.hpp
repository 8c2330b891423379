// Atoms in the order of their bins.
#pragma once

#include "cpu/pairs/position_kernels.hpp"
#include "cpu/runtime/counting_sort.hpp"

namespace ewaldine::cpu {

/// The result of a sort. An atom's slot is its index in sorted order.
struct SortedAtoms {
    int count = 0;
    const int* ids = nullptr;            ///< The caller's index, for each slot.
    const int* depths = nullptr;         ///< As BinLocation::depth, for each slot.
    const int* bin_starts = nullptr;     ///< Each bin's first slot, followed by `count`.
    const int* column_starts = nullptr;  ///< Likewise for each column.
    ReferencePositions references{};
};

/// Sorts atoms or probes by bin, and keeps their records up to date as they move.
template <class Real>
class CellList {
public:
    /// Orders `atoms` by bin and index, and sets their reference positions and records. `lattice` is the current one.
    /// Throws if a position is invalid.
    void sort(const ParallelExecutor& executor, const SearchGeometry& geometry, const Lattice& lattice,
              const AtomSource& source, const AtomSubset& atoms);

    /// Rewrites the records. Returns false, and leaves them unspecified, if a position is invalid or is more than
    /// `max_displacement` from its reference position.
    [[nodiscard]] bool update(const ParallelExecutor& executor, const SearchGeometry& geometry, const Lattice& lattice,
                              const AtomSource& source, double max_displacement);

    [[nodiscard]] const SortedAtoms& get_atoms() const { return sorted_; }
    /// One for each slot, followed by a zeroed one for the entries that pad a list.
    [[nodiscard]] const AtomRecord<Real>* get_records() const { return records_.data(); }

private:
    struct Entry {
        int id;
        int depth;
    };

    void sort_by_column(const ParallelExecutor& executor, const BinGrid& grid, const Lattice& lattice,
                        const ConstView& positions, const AtomSubset& atoms);
    void sort_within_columns(const ParallelExecutor& executor, const BinGrid& grid, int count);
    [[nodiscard]] bool run_update(const ParallelExecutor& executor, const RecordUpdate<Real>& update) const;

    SortedAtoms sorted_;
    CountingSort sorter_;
    Buffer<BinLocation> locations_;
    Buffer<Entry> by_column_;
    Buffer<int> ids_;
    Buffer<int> depths_;
    Buffer<int> bin_starts_;
    Buffer<int> scratch_starts_;  ///< One column's bin starts for each thread.
    Buffer<double> fractions_;
    Buffer<FixedPoint> coordinates_;
    Buffer<AtomRecord<Real>> records_;
};

}  // namespace ewaldine::cpu
