#include "cpu/mesh/mesh_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/mesh/gather.cpp"
#include <hwy/foreach_target.h>

#include "cpu/mesh/stencil-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

/// The potential's gradient along the grid's three axes, and its value.
template <class Real>
using Interpolated = std::array<Real, 4>;

template <class D, class V>
HWY_INLINE void store_folded(D d, V v, float* out) {
    if constexpr (hn::MaxLanes(D()) == 4) {
        hn::StoreU(v, d, out);
    } else {
        const hn::Half<D> half;
        store_folded(half, LowerHalf(half, v) + UpperHalf(half, v), out);
    }
}

/// Sums the lanes of four vectors. Transposing while adding takes half the shuffles of four separate sums.
template <class D, class V, class Real>
HWY_INLINE void sum_four(D d, V a, V b, V c, V e, Interpolated<Real>& out) {
    if constexpr (sizeof(Real) == sizeof(float) && hn::MaxLanes(D()) >= 4) {
        const hn::Repartition<std::uint64_t, D> pairs;
        const auto ab = hn::BitCast(pairs, InterleaveLower(d, a, b) + InterleaveUpper(d, a, b));
        const auto ce = hn::BitCast(pairs, InterleaveLower(d, c, e) + InterleaveUpper(d, c, e));
        store_folded(d, hn::BitCast(d, InterleaveLower(pairs, ab, ce)) + hn::BitCast(d, InterleaveUpper(pairs, ab, ce)),
                     out.data());
    } else {
        out = {sum_lanes(d, a), sum_lanes(d, b), sum_lanes(d, c), sum_lanes(d, e)};
    }
}

template <class Real>
struct BatchWeights {
    explicit BatchWeights(int order) : x(order), y(order), x_slope(order), y_slope(order) {}
    AxisWeights<Real> x, y, x_slope, y_slope;
};

template <class Real, int kOrder>
HWY_INLINE void gather_atom(const ColumnTask<Real>& task, const MeshAtom<Real>& atom, const BatchWeights<Real>& weights,
                            int i, std::ptrdiff_t plane_stride, Interpolated<Real>& out) {
    using S = Stencil<Real, kOrder>;
    using V = S::V;
    const typename S::Tag d;
    const int first_y = 1 - S::count_skipped_rows(atom);
    V along_x = hn::Zero(d);
    V along_y = hn::Zero(d);
    V along_z = hn::Zero(d);
    V value = hn::Zero(d);
    for (int v = 0; v < S::kVectors; ++v) {
        const Real* band = S::get_first_band(task.slice, atom) + v * S::kStep;
        V row = hn::Zero(d);
        V row_along_x = hn::Zero(d);
        V row_along_y = hn::Zero(d);
        for (int b = 0; b < S::kBands; ++b, band += S::kBandWidth) {
            V point = hn::Load(d, band);
            V sum = point * hn::Set(d, weights.x.values[1][i]);
            V slope = point * hn::Set(d, weights.x_slope.values[1][i]);
            EWALDINE_UNROLL
            for (int j = 1; j < kOrder; ++j) {
                point = hn::Load(d, band + j * plane_stride);
                sum = hn::MulAdd(point, hn::Set(d, weights.x.values[j + 1][i]), sum);
                slope = hn::MulAdd(point, hn::Set(d, weights.x_slope.values[j + 1][i]), slope);
            }
            const V y = S::load_band_weights(&weights.y.values[first_y][i], b);
            row = hn::MulAdd(sum, y, row);
            row_along_x = hn::MulAdd(slope, y, row_along_x);
            row_along_y = hn::MulAdd(sum, S::load_band_weights(&weights.y_slope.values[first_y][i], b), row_along_y);
        }
        const V z = S::template evaluate_row<false>(task, atom, v);
        along_x = hn::MulAdd(row_along_x, z, along_x);
        along_y = hn::MulAdd(row_along_y, z, along_y);
        along_z = hn::MulAdd(row, S::template evaluate_row<true>(task, atom, v), along_z);
        value = hn::MulAdd(row, z, value);
    }
    sum_four(d, along_x, along_y, along_z, value, out);
}

/// The grid offset of each row of a column.
struct RowStarts {
    RowStarts(const Tiling& tiling, int column) {
        for (int j = 0; j < tiling.span(0); ++j) {
            x[j] = (column / tiling.tiles[1] * tiling.cells[0] + j) % tiling.grid[0] * tiling.plane_size();
        }
        for (int j = 0; j < tiling.span(1); ++j) {
            const std::size_t row = (column % tiling.tiles[1] * tiling.cells[1] + j) % tiling.grid[1];
            y[j] = row * tiling.row_length;
        }
    }
    std::array<std::size_t, kMaxColumnCells + kMaxOrder> x{};
    std::array<std::size_t, kMaxColumnCells + kMaxOrder> y{};
};

template <class Real, int kOrder>
HWY_INLINE void load_slice(const Tiling& tiling, const RowStarts& rows, const Real* potential, Real* slice) {
    using S = Stencil<Real, kOrder>;
    const typename S::RowTag d;
    const int row_count = tiling.span(1);
    for (int x = 0; x < tiling.span(0); ++x) {
        const Real* plane = potential + rows.x[x];
        Real* target = slice + x * tiling.slice_rows * S::kWidth;
        for (int y = 0; y < row_count; ++y, target += S::kWidth) {
            for (int z = 0; z < S::kWidth; z += S::kRowLanes)
                hn::Store(hn::LoadU(d, plane + rows.y[y] + z), d, target + z);
        }
    }
}

/// Atoms are sorted in grid order, so their outputs are scattered over memory.
template <class Real>
HWY_INLINE void prefetch_forces(const View& forces, const MeshAtom<Real>* atoms, int count) {
    if (forces.data == nullptr) return;
    const std::ptrdiff_t bytes = forces.stride * get_element_bytes(forces.precision);
    for (int i = 0; i < count; ++i) __builtin_prefetch(static_cast<char*>(forces.data) + atoms[i].id * bytes, 1);
}

/// Writes the components value(i) for each atom i of the batch. Dispatches on precision and `accumulate` once.
template <class Real, class Value>
HWY_INLINE void write_array(const View view, bool accumulate, const MeshAtom<Real>* atoms, int count,
                            const Value& value) {
    const auto write = [&]<class Target>(Target* data, auto adds) HWY_ATTR {
        for (int i = 0; i < count; ++i) {
            Target* target = data + atoms[i].id * view.stride;
            for (const Real component : value(i)) {
                *target = static_cast<Target>(adds ? *target + component : component);
                target += view.component_stride;
            }
        }
    };
    const auto dispatch_on_mode = [&](auto* data) HWY_ATTR {
        accumulate ? write(data, std::true_type()) : write(data, std::false_type());
    };
    if (view.data == nullptr) return;
    view.precision == Precision::Single ? dispatch_on_mode(static_cast<float*>(view.data))
                                        : dispatch_on_mode(static_cast<double*>(view.data));
}

template <class Real>
HWY_NOINLINE void write_batch(const MeshAtom<Real>* atoms, const Interpolated<Real>* results,
                              const std::array<Real, kBatch>& charges, int count, const GatherScale<Real>& scale,
                              const Outputs& outputs) {
    const hn::ScalableTag<Real> d;
    alignas(64) std::array<std::array<Real, kBatch>, 4> scaled;
    for (int i = 0; i < count; i += kLanes<Real>) {
        Vec<Real> x, y, z, value;
        hn::LoadInterleaved4(d, results[i].data(), x, y, z, value);
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) {
            const auto field = x * broadcast(scale.to_field[0][c]) + y * broadcast(scale.to_field[1][c]) +
                               z * broadcast(scale.to_field[2][c]);
            hn::Store(hn::Load(d, &charges[i]) * field, d, &scaled[c][i]);
        }
        hn::Store(value * broadcast(scale.to_potential), d, &scaled[3][i]);
    }
    write_array(outputs.forces, outputs.accumulate, atoms, count,
                [&](int i) HWY_ATTR { return std::array{scaled[0][i], scaled[1][i], scaled[2][i]}; });
    write_array(outputs.potentials, outputs.accumulate, atoms, count,
                [&](int i) HWY_ATTR { return std::array{scaled[3][i]}; });
}

template <class Real, int kOrder>
void gather_column(const ColumnTask<Real>& shared_task, int column, const Real* potential,
                   const GatherScale<Real>& scale, const Outputs& outputs) {
    using S = Stencil<Real, kOrder>;
    const ColumnTask<Real> task = shared_task;  // Vector stores may alias anything but a local copy.
    const Tiling& tiling = task.tiling;
    const std::ptrdiff_t plane_stride = tiling.slice_rows * S::kWidth;
    const RowStarts rows(tiling, column);
    std::fill_n(task.slice, tiling.slice_size(), Real{0});
    BatchOffsets<Real> offsets;
    BatchWeights<Real> weights(kOrder);
    std::array<Interpolated<Real>, kBatch> results{};
    for (int slice = 0; slice < tiling.tiles[2]; ++slice) {
        const int end = task.starts[slice + 1];
        if (task.starts[slice] == end) continue;
        load_slice<Real, kOrder>(tiling, rows, potential + slice * tiling.cells[2], task.slice);
        for (int first = task.starts[slice]; first < end; first += kBatch) {
            const MeshAtom<Real>* atoms = task.atoms + first;
            const int count = std::min(kBatch, end - first);
            prefetch_forces(outputs.forces, atoms, count);
            offsets.load(atoms, count);
            S::template evaluate<false>(task.window, offsets.axis[0], count, weights.x);
            S::template evaluate<false>(task.window, offsets.axis[1], count, weights.y);
            S::template evaluate<true>(task.window, offsets.axis[0], count, weights.x_slope);
            S::template evaluate<true>(task.window, offsets.axis[1], count, weights.y_slope);
            for (int i = 0; i < count; ++i)
                gather_atom<Real, kOrder>(task, atoms[i], weights, i, plane_stride, results[i]);
            write_batch(atoms, results.data(), offsets.axis[2], count, scale, outputs);
        }
    }
}

BothPrecisions<GatherKernels> get_gather_table(int order) {
    return dispatch_order(order, [](auto constant) -> BothPrecisions<GatherKernels> {
        return {{gather_column<float, constant>}, {gather_column<double, constant>}};
    });
}

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(get_gather_table);
BothPrecisions<GatherKernels> get_gather_kernels(int order) { return HWY_DYNAMIC_DISPATCH(get_gather_table)(order); }

}  // namespace ewaldine::cpu
#endif
