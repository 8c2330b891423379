#include <cstring>

#include "cpu/mesh/mesh_kernels.hpp"
#include "cpu/runtime/counting_sort.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/mesh/sort.cpp"
#include <hwy/foreach_target.h>

#include "cpu/runtime/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

/// One block of input positions as a structure of arrays, in the input's precision.
template <class Source>
struct alignas(64) PositionBlock {
    std::array<std::array<Source, kSortBlock>, 3> coordinates;

    HWY_INLINE void load(const ConstView& view, int first, int count) {
        const hn::ScalableTag<Source> d;
        const Source* source = static_cast<const Source*>(view.data) + first * view.stride;
        int i = 0;
        const bool is_interleaved = view.component_stride == 1 && (view.stride == 3 || view.stride == 4);
        // The last atom's fourth component need not exist.
        const int vector_limit = std::min<int>(count, static_cast<int>(view.count) - first - 1);
        for (; is_interleaved && i + kLanes<Source> <= vector_limit; i += kLanes<Source>) {
            Vec<Source> x, y, z, unused;
            if (view.stride == 3) {
                hn::LoadInterleaved3(d, source + 3 * i, x, y, z);
            } else {
                hn::LoadInterleaved4(d, source + 4 * i, x, y, z, unused);
            }
            hn::Store(x, d, &coordinates[0][i]);
            hn::Store(y, d, &coordinates[1][i]);
            hn::Store(z, d, &coordinates[2][i]);
        }
        for (; i < kSortBlock; ++i) {
            for (int c = 0; c < 3; ++c)
                coordinates[c][i] = i < count ? source[i * view.stride + c * view.component_stride] : 0;
        }
    }
};

template <class Real>
HWY_INLINE void load_charges(const ConstView& view, int first, int count, Real* charges) {
    if (view.precision == kPrecisionOf<Real> && view.stride == 1) {
        std::copy_n(static_cast<const Real*>(view.data) + first, count, charges);
    } else {
        for (int i = 0; i < count; ++i) charges[i] = load_charge<Real>(view, first + i);
    }
    std::fill(charges + count, charges + kSortBlock, Real{0});
}

template <class Real>
HWY_INLINE void store_doubles(Vec<double> value, Real* target) {
    const hn::Rebind<Real, hn::ScalableTag<double>> d;
    if constexpr (std::is_same_v<Real, double>) {
        hn::Store(value, d, target);
    } else {
        hn::Store(hn::DemoteTo(d, value), d, target);
    }
}

/// Computes a block's columns, packed cells, offsets and charges. Returns false if a position or charge is invalid.
template <class Source, class Real>
HWY_INLINE bool locate_atoms(const SpreadArgs& args, const Tiling& tiling, int first, int count,
                             const SortScratch<Real>& out) {
    PositionBlock<Source> block;
    block.load(args.atoms.positions, first, count);
    alignas(64) std::array<std::array<Real, kSortBlock>, 4> values;
    alignas(64) std::array<std::array<float, kSortBlock>, 3> cells;
    load_charges(args.atoms.charges, first, count, values[3].data());

    const hn::ScalableTag<double> d;
    const Matrix reciprocal = args.lattice.given.reciprocal;
    const Vector points{1.0 * tiling.grid[0], 1.0 * tiling.grid[1], 1.0 * tiling.grid[2]};
    for (int i = 0; i < kSortBlock; i += kLanes<double>) {
        const auto x = load_doubles(&block.coordinates[0][i]);
        const auto y = load_doubles(&block.coordinates[1][i]);
        const auto z = load_doubles(&block.coordinates[2][i]);
        auto l1_norm = hn::Zero(d);
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a) {
            const Vector& b = reciprocal[a];
            const auto s = hn::MulAdd(x, broadcast(b[0]), hn::MulAdd(y, broadcast(b[1]), z * broadcast(b[2])));
            l1_norm += hn::Abs(s);
            const auto u = (s - hn::Floor(s)) * broadcast(points[a]);
            // Just below zero, u rounds up to the grid's size. It is clamped to the upper edge of the last cell.
            const auto cell_centre = hn::Min(hn::Floor(u), broadcast(points[a] - 1)) + broadcast(0.5);
            store_doubles(u - cell_centre, &values[a][i]);
            store_doubles(cell_centre, &cells[a][i]);
        }
        if (!hn::AllTrue(d, l1_norm < broadcast(kMaxFraction))) return false;
    }

    const hn::ScalableTag<Real> dr;
    for (int i = 0; i < kSortBlock; i += kLanes<Real>) {
        const auto charge = hn::Load(dr, &values[3][i]);
        if (!hn::AllTrue(dr, hn::Abs(charge) < broadcast(static_cast<Real>(kMaxCharge)))) return false;
        hn::StoreInterleaved4(hn::Load(dr, &values[0][i]), hn::Load(dr, &values[1][i]), hn::Load(dr, &values[2][i]),
                              charge, dr, out.offsets_and_charges + 4 * i);
    }

    // Cells and tiles are small enough for floats.
    const hn::ScalableTag<float> df;
    const hn::ScalableTag<std::int32_t> di;
    const Tiling local_tiling = tiling;
    const Int3 cell_stride{local_tiling.slice_rows << kCellZBits, 1 << kCellZBits, 1};
    for (int i = 0; i < kSortBlock; i += kLanes<float>) {
        Vec<std::int32_t> tile[3];
        auto local = broadcast(-0.5F * static_cast<float>(cell_stride[0] + cell_stride[1] + cell_stride[2]));
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a) {
            const auto width = static_cast<float>(local_tiling.cells[a]);
            const auto cell_centre = hn::Load(df, &cells[a][i]);
            const auto tile_index = hn::Floor(cell_centre * broadcast(1 / width));
            tile[a] = hn::ConvertTo(di, tile_index);
            local = hn::MulAdd(hn::NegMulAdd(tile_index, broadcast(width), cell_centre),
                               broadcast(static_cast<float>(cell_stride[a])), local);
        }
        hn::Store(tile[0] * broadcast(local_tiling.tiles[1]) + tile[1], di, out.columns + i);
        hn::Store(hn::Or(hn::ShiftLeft<16>(tile[2]), hn::ConvertTo(di, local)), di, out.packed_cells + i);
    }
    return true;
}

inline PackedError find_first_error(const SpreadArgs& args, int first, int count) {
    PackedError error = kNoError;
    for (int atom = first; atom < first + count; ++atom) {
        const Vector fraction = args.lattice.given.fractional(load_vector(args.atoms.positions, atom));
        // Rounded as a single-precision plan rounds it.
        error = std::min(error, get_atom_error(atom, is_usable_position(fraction),
                                               is_usable_charge(load_charge<float>(args.atoms.charges, atom))));
    }
    return error == kNoError ? pack_error(ErrorKind::Position, first) : error;
}

/// Implements SortKernels::sort, the first step of MeshSort. A vectorised pass writes each atom's column and cell to
/// the scratch arrays. A stable counting sort then writes sorted[begin, end), ordered by column and input index.
template <class Real>
PackedError sort_atoms(const SpreadArgs& args, const Tiling& tiling, int begin, int end,
                       const SortScratch<Real>& shared_scratch, int* starts, MeshAtom<Real>* sorted) {
    const SortScratch<Real> scratch = shared_scratch;
    const int count = end - begin;
    for (int i = 0; i < count; i += kSortBlock) {
        const SortScratch<Real> out{scratch.offsets_and_charges + 4 * i, scratch.columns + i, scratch.packed_cells + i};
        const int size = std::min(kSortBlock, count - i);
        const bool is_valid = args.atoms.positions.precision == Precision::Single
                                  ? locate_atoms<float>(args, tiling, begin + i, size, out)
                                  : locate_atoms<double>(args, tiling, begin + i, size, out);
        if (!is_valid) return find_first_error(args, begin + i, count - i);
    }
    counting_sort(starts, tiling.columns(), begin, [&](const auto& visit) {
        for (int i = 0; i < count; ++i) {
            visit(scratch.columns[i], [&](int slot) {
                std::memcpy(static_cast<void*>(sorted + slot), scratch.offsets_and_charges + 4 * i, 4 * sizeof(Real));
                const std::array<std::int32_t, 2> id_and_cell{begin + i, scratch.packed_cells[i]};
                std::memcpy(&sorted[slot].id, id_and_cell.data(), sizeof id_and_cell);
            });
        }
    });
    return kNoError;
}

BothPrecisions<SortKernels> get_sort_table() {
    return {{kLanes<float>, sort_atoms<float>}, {kLanes<double>, sort_atoms<double>}};
}

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(get_sort_table);
BothPrecisions<SortKernels> get_sort_kernels() { return HWY_DYNAMIC_DISPATCH(get_sort_table)(); }

}  // namespace ewaldine::cpu
#endif
