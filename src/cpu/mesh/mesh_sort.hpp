// Sorts atoms by column and slice, so that spreading and gathering work on one cached slice at a time.
//
// `sort_chunks` sorts each chunk of the input by column, which gives one segment per chunk and column. `sort_column`
// then sorts a column's segments by slice. Each task fits in one core's cache and writes no memory that another does.
// Both are stable counting sorts, so the order does not depend on the thread count.
//
// The output is one array of MeshAtom, ordered by column, slice and input index, and each slice's first index in it.
#pragma once

#include "cpu/mesh/mesh_kernels.hpp"
#include "cpu/runtime/counting_sort.hpp"

namespace ewaldine::cpu {

template <class Real>
class MeshSort {
public:
    [[nodiscard]] int lanes() const { return kernels_.lanes; }

    /// Sorts each chunk of the caller's atoms by column. Throws if an atom is not finite.
    void sort_chunks(const ParallelExecutor& executor, const SpreadArgs& args, const Tiling& tiling) {
        const int size = round_up(
            std::min(ceil_div(args.count, executor.size), std::max(kChunkSize, 16 * tiling.columns())), kSortBlock);
        chunk_count_ = ceil_div(args.count, size);
        stride_ = round_up(tiling.columns() + 1, 16);
        segment_starts_.reserve(chunk_count_ * stride_);
        slice_starts_.reserve(std::size_t{1} * tiling.columns() * round_up(tiling.tiles[2] + 1, 16));
        segments_.reserve(args.count);
        atoms_.reserve(args.count);
        values_.reserve(std::size_t{4} * size * executor.size);
        keys_.reserve(std::size_t{2} * size * executor.size);
        AtomicErrorSlot error;
        executor.for_each(chunk_count_, [&](int chunk, int thread) {
            const std::size_t first = std::size_t{1} * size * thread;
            const SortScratch<Real> scratch{&values_[4 * first], &keys_[2 * first], &keys_[2 * first + size]};
            error.report(kernels_.sort(args, tiling, chunk * size, std::min(args.count, (chunk + 1) * size), scratch,
                                       &segment_starts_[chunk * stride_], segments_.data()));
        });
        error.check();
    }

    /// Sorts the column's segments from all chunks by slice. Call it after `sort_chunks`; columns may run in parallel.
    void sort_column(const Tiling& tiling, int column) const {
        const int* const end = &segment_starts_[chunk_count_ * stride_];
        int first_slot = 0;
        for (const int* starts = segment_starts_.data(); starts != end; starts += stride_)
            first_slot += starts[column] - starts[0];
        const MeshAtom<Real>* segments = segments_.data();
        MeshAtom<Real>* atoms = atoms_.data();
        counting_sort(
            tiling.get_slice_starts(slice_starts_.data(), column), tiling.tiles[2], first_slot, [&](const auto& visit) {
                for (const int* starts = segment_starts_.data(); starts != end; starts += stride_) {
                    if (starts + stride_ != end)
                        prefetch_segment(segments + starts[stride_ + column], segments + starts[stride_ + column + 1]);
                    const MeshAtom<Real>* last = segments + starts[column + 1];
                    for (const MeshAtom<Real>* atom = segments + starts[column]; atom != last; ++atom) {
                        visit(atom->slice(), [&](int slot) { atoms[slot] = *atom; });
                    }
                }
            });
    }

    /// Updates the charges of a column's atoms without sorting. Returns the first input error, or kNoError.
    [[nodiscard]] PackedError update_column_charges(const Tiling& tiling, int column, const ConstView& charges) const {
        const int* slices = tiling.get_slice_starts(starts(), column);
        PackedError error = kNoError;
        for (MeshAtom<Real>& atom : std::span(&atoms_[slices[0]], &atoms_[slices[tiling.tiles[2]]])) {
            atom.charge = load<Real>(charges, atom.id);
            error = std::min(error, get_atom_error(atom.id, true, is_usable_charge(atom.charge)));
        }
        return error;
    }

    [[nodiscard]] const MeshAtom<Real>* atoms() const { return atoms_.data(); }
    /// The slices' first indices for all columns. Tiling::get_slice_starts selects one column's.
    [[nodiscard]] const int* starts() const { return slice_starts_.data(); }

private:
    static constexpr int kChunkSize = 8192;

    /// A chunk's segment is too short to trigger the hardware prefetcher, so prefetch up to 48 atoms.
    static void prefetch_segment(const MeshAtom<Real>* first, const MeshAtom<Real>* last) {
        constexpr int kAtomsPerCacheLine = 64 / sizeof(MeshAtom<Real>);
        for (const MeshAtom<Real>* atom = first; atom < std::min(last, first + 48); atom += kAtomsPerCacheLine)
            __builtin_prefetch(atom);
    }

    SortKernels<Real> kernels_ = std::get<SortKernels<Real>>(get_sort_kernels());
    int chunk_count_ = 0;
    std::size_t stride_ = 0;
    Buffer<int> segment_starts_;
    Buffer<int> slice_starts_;
    Buffer<MeshAtom<Real>> segments_;
    Buffer<MeshAtom<Real>> atoms_;
    Buffer<Real> values_;
    Buffer<std::int32_t> keys_;
};

}  // namespace ewaldine::cpu
