#include "cpu/mesh/mesh_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/mesh/spread.cpp"
#include <hwy/foreach_target.h>

#include "cpu/mesh/stencil-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

constexpr int kAtomsPerFlush = 32 * kBatch;

template <class Real, int kOrder>
HWY_INLINE void spread_atom(const ColumnTask<Real>& task, const MeshAtom<Real>& atom, const Real* x_weights,
                            const Real* y_weights, std::ptrdiff_t plane_stride) {
    using S = Stencil<Real, kOrder>;
    const typename S::Tag d;
    typename S::V z[S::kVectors];
    EWALDINE_UNROLL
    for (int v = 0; v < S::kVectors; ++v)
        z[v] = S::template evaluate_row<false>(task, atom, v) * hn::Set(d, atom.charge);
    typename S::V x[kOrder];
    EWALDINE_UNROLL
    for (int j = 0; j < kOrder; ++j) x[j] = hn::Set(d, x_weights[j * kBatch]);

    Real* band = S::get_first_band(task.slice, atom);
    y_weights -= S::count_skipped_rows(atom) * kBatch;
    for (int b = 0; b < S::kBands; ++b, band += S::kBandWidth) {
        const auto y = S::load_band_weights(y_weights, b);
        for (int v = 0; v < S::kVectors; ++v) {
            const auto yz = y * z[v];
            EWALDINE_UNROLL
            for (int j = 0; j < kOrder; ++j) {
                Real* point = band + j * plane_stride + v * S::kStep;
                hn::Store(hn::MulAdd(x[j], yz, hn::Load(d, point)), d, point);
            }
        }
    }
}

/// Adds `slice` to `target`, its region of the column's buffer, and zeroes `slice`.
template <class Real, int kOrder>
HWY_INLINE void flush_slice(const Tiling& tiling, Real* slice, Real* target) {
    using S = Stencil<Real, kOrder>;
    const typename S::RowTag d;
    const int rows = tiling.span(1);
    const int row_length = tiling.row_length;
    for (int x = 0; x < tiling.span(0); ++x) {
        Real* source = slice + x * tiling.slice_rows * S::kWidth;
        for (int y = 0; y < rows; ++y, source += S::kWidth, target += row_length) {
            for (int z = 0; z < S::kWidth; z += S::kRowLanes) {
                hn::StoreU(hn::LoadU(d, target + z) + hn::Load(d, source + z), d, target + z);
                hn::Store(hn::Zero(d), d, source + z);
            }
        }
    }
}

template <class Real, int kOrder>
void spread_column(const ColumnTask<Real>& shared_task, Real* buffer) {
    using S = Stencil<Real, kOrder>;
    const ColumnTask<Real> task = shared_task;  // Vector stores may alias anything but a local copy.
    const Tiling& tiling = task.tiling;
    const std::ptrdiff_t plane_stride = tiling.slice_rows * S::kWidth;
    std::fill_n(buffer, tiling.column_size(), Real{0});
    std::fill_n(task.slice, tiling.slice_size(), Real{0});
    BatchOffsets<Real> offsets;
    AxisWeights<Real> x(kOrder);
    AxisWeights<Real> y(kOrder);
    for (int slice = 0; slice < tiling.tiles[2]; ++slice) {
        const int end = task.starts[slice + 1];
        for (int first = task.starts[slice]; first < end; first += kBatch) {
            const MeshAtom<Real>* atoms = task.atoms + first;
            const int count = std::min(kBatch, end - first);
            offsets.load(atoms, count);
            S::template evaluate<false>(task.window, offsets.axis[0], count, x);
            S::template evaluate<false>(task.window, offsets.axis[1], count, y);
            for (int i = 0; i < count; ++i) {
                const MeshAtom<Real> atom = atoms[i];
                spread_atom<Real, kOrder>(task, atom, &x.values[1][i], &y.values[1][i], plane_stride);
            }
            // A slice with many atoms is summed in parts, or single precision would drop the later atoms' low bits.
            if (first + count == end || (first + count - task.starts[slice]) % kAtomsPerFlush == 0) {
                flush_slice<Real, kOrder>(tiling, task.slice, buffer + slice * tiling.cells[2]);
            }
        }
    }
}

template <class Real>
void merge_plane(const Tiling& shared_tiling, const Real* buffers, const int* starts, int x, Real* plane) {
    const hn::CappedTag<Real, 8> d;
    const Tiling tiling = shared_tiling;
    const std::ptrdiff_t length = tiling.row_length;
    std::fill_n(plane, tiling.plane_size(), Real{0});
    for (int tile_x = 0; tile_x < tiling.tiles[0]; ++tile_x) {
        // A column that is wider than the grid wraps onto the plane more than once.
        const int first_x = (x - tile_x * tiling.cells[0] + tiling.grid[0]) % tiling.grid[0];
        for (int local_x = first_x; local_x < tiling.span(0); local_x += tiling.grid[0]) {
            for (int tile_y = 0; tile_y < tiling.tiles[1]; ++tile_y) {
                const int column = tile_x * tiling.tiles[1] + tile_y;
                if (tiling.is_empty(starts, column)) continue;
                const Real* source = buffers + column * tiling.column_size() + local_x * length * tiling.span(1);
                int y = tile_y * tiling.cells[1];
                for (int row = 0; row < tiling.span(1);
                     ++row, source += length, y = y + 1 < tiling.grid[1] ? y + 1 : 0) {
                    Real* target = plane + y * length;
                    for (int z = 0; z < length; z += static_cast<int>(hn::Lanes(d))) {
                        hn::Store(hn::Load(d, target + z) + hn::Load(d, source + z), d, target + z);
                    }
                }
            }
        }
    }
    for (Real* row = plane; row < plane + tiling.grid[1] * length; row += length) {
        for (int z = tiling.used_row_length() - 1; z >= tiling.grid[2]; --z) row[z - tiling.grid[2]] += row[z];
    }
}

BothPrecisions<SpreadKernels> get_spread_table(int order) {
    return dispatch_order(order, [](auto constant) -> BothPrecisions<SpreadKernels> {
        return {{spread_column<float, constant>, merge_plane<float>},
                {spread_column<double, constant>, merge_plane<double>}};
    });
}

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(get_spread_table);
BothPrecisions<SpreadKernels> get_spread_kernels(int order) { return HWY_DYNAMIC_DISPATCH(get_spread_table)(order); }

}  // namespace ewaldine::cpu
#endif
