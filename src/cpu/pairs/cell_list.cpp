#include "cpu/pairs/cell_list.hpp"

#include <algorithm>
#include <tuple>

namespace ewaldine::cpu {

template <class Real>
void CellList<Real>::sort(const ParallelExecutor& executor, const SearchGeometry& geometry, const Lattice& lattice,
                          const AtomSource& source, const AtomSubset& atoms) {
    // Two passes, because per-thread counters for all bins would be too large.
    sort_by_column(executor, geometry.grid, lattice, source.positions, atoms);
    sort_within_columns(executor, geometry.grid, atoms.count);

    const std::size_t stride = round_up(atoms.count, 16) + 16;
    double* fractions = fractions_.reserve(3 * stride);
    FixedPoint* coordinates = coordinates_.reserve(3 * stride);
    sorted_ = {atoms.count,
               ids_.data(),
               depths_.data(),
               bin_starts_.data(),
               sorter_.starts(),
               {{fractions, fractions + stride, fractions + 2 * stride},
                {coordinates, coordinates + stride, coordinates + 2 * stride}}};
    records_.reserve(atoms.count + 1)[atoms.count] = {};
    std::ignore = run_update(
        executor,
        {geometry, lattice, source, {sorted_.ids, atoms.count}, sorted_.references, true, 0, records_.data()});
}

template <class Real>
bool CellList<Real>::update(const ParallelExecutor& executor, const SearchGeometry& geometry, const Lattice& lattice,
                            const AtomSource& source, double max_displacement) {
    return run_update(executor, {geometry,
                                 lattice,
                                 source,
                                 {sorted_.ids, sorted_.count},
                                 sorted_.references,
                                 false,
                                 max_displacement,
                                 records_.data()});
}

template <class Real>
void CellList<Real>::sort_by_column(const ParallelExecutor& executor, const BinGrid& grid, const Lattice& lattice,
                                    const ConstView& positions, const AtomSubset& atoms) {
    const auto kernels = std::get<PositionKernels<Real>>(get_position_kernels());
    BinLocation* locations = locations_.reserve(atoms.count);
    Entry* by_column = by_column_.reserve(atoms.count);
    AtomicErrorSlot error;
    sorter_.count(executor, atoms.count, grid.get_column_count(), [&](int begin, int end, int* counters) {
        error.report(kernels.locate_atoms(lattice, grid.bins, positions, atoms, begin, end, locations));
        for (int i = begin; i < end; ++i) ++counters[locations[i].column];
    });
    error.check();
    sorter_.for_each_chunk(executor, [&](int begin, int end, int* counters) {
        for (int i = begin; i < end; ++i)
            by_column[counters[locations[i].column]++] = {atoms.get_id(i), locations[i].depth};
    });
}

template <class Real>
void CellList<Real>::sort_within_columns(const ParallelExecutor& executor, const BinGrid& grid, int count) {
    const int bins_per_column = grid.bins[2];
    int* ids = ids_.reserve(count);
    int* depths = depths_.reserve(count);
    bin_starts_.reserve(grid.get_bin_count() + 1)[grid.get_bin_count()] = count;
    // counting_sort also writes the end index. In bin_starts_ that element belongs to the next column's task.
    const std::size_t scratch_stride = round_up(bins_per_column + 1, 32);
    scratch_starts_.reserve(executor.size * scratch_stride);
    executor.for_each(grid.get_column_count(), [&](int column, int thread) {
        const int begin = sorter_.starts()[column];
        const int end = sorter_.starts()[column + 1];
        int* starts = &scratch_starts_[thread * scratch_stride];
        counting_sort(starts, bins_per_column, begin, [&](const auto& visit) {
            for (int k = begin; k < end; ++k) {
                const Entry entry = by_column_[k];
                visit(entry.depth, [&](int slot) {
                    ids[slot] = entry.id;
                    depths[slot] = entry.depth;
                });
            }
        });
        std::copy_n(starts, bins_per_column, bin_starts_.data() + column * bins_per_column);
    });
}

template <class Real>
bool CellList<Real>::run_update(const ParallelExecutor& executor, const RecordUpdate<Real>& update) const {
    constexpr int kSlotsPerTask = 8 * kPositionChunkSize;
    const auto kernels = std::get<PositionKernels<Real>>(get_position_kernels());
    std::atomic<bool> is_valid = true;
    executor.for_each(ceil_div(sorted_.count, kSlotsPerTask), [&](int task, int) {
        const int begin = task * kSlotsPerTask;
        if (is_valid && !kernels.update_records(update, begin, std::min(begin + kSlotsPerTask, sorted_.count)))
            is_valid = false;
    });
    return is_valid;
}

template class CellList<float>;
template class CellList<double>;

}  // namespace ewaldine::cpu
