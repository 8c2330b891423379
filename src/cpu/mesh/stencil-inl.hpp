// One atom's weights, in the layout of a slice. Compiled once for each of Highway's targets.
#if defined(EWALDINE_CPU_STENCIL_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef EWALDINE_CPU_STENCIL_INL_HPP
#undef EWALDINE_CPU_STENCIL_INL_HPP
#else
#define EWALDINE_CPU_STENCIL_INL_HPP
#endif

#include "cpu/mesh/mesh_kernels.hpp"
#include "cpu/runtime/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {

/// Atoms whose x and y weights are computed together, one to a lane.
constexpr int kBatch = 32;

/// [point + 1][atom]. The points on either side of the window stay zero, as padding for wider stencils.
template <class Real>
struct alignas(64) AxisWeights {
    std::array<std::array<Real, kBatch>, kMaxOrder + 3> values;

    explicit AxisWeights(int order) { values[0] = values[order + 1] = values[order + 2] = {}; }
};

template <class Real>
struct alignas(64) BatchOffsets {
    /// The offsets along x and y, and the charges.
    std::array<std::array<Real, kBatch>, 3> axis{};

    HWY_INLINE void load(const MeshAtom<Real>* atoms, int count) {
        for (int i = 0; i < count; ++i) {
            axis[0][i] = atoms[i].offset[0];
            axis[1][i] = atoms[i].offset[1];
            axis[2][i] = atoms[i].charge;
        }
    }
};

template <class Real, int kOrder>
struct Stencil {
    using D = hn::ScalableTag<Real>;
    static constexpr int kWidth = get_row_width(kOrder, kLanes<Real>);
    /// A row of 24 floats is three half vectors.
    using RowTag = hn::CappedTag<Real, kWidth % kLanes<Real> == 0 ? kLanes<Real> : 8>;
    static constexpr int kRowLanes = static_cast<int>(hn::MaxLanes(RowTag()));

    static constexpr bool kPaired = kLanes<Real> == 2 * kWidth;  ///< Whether a vector holds two rows.
    using Tag = std::conditional_t<kPaired, D, RowTag>;
    using V = hn::Vec<Tag>;
    static constexpr int kStep = kPaired ? kLanes<Real> : kRowLanes;
    static constexpr int kBands = kPaired ? kOrder / 2 + 1 : kOrder;  ///< Rows, or pairs of rows, along y.
    static constexpr int kBandWidth = kPaired ? 2 * kWidth : kWidth;
    static constexpr int kVectors = kBandWidth / kStep;  ///< In one band.
    static constexpr int kTerms = get_window_term_count(kOrder);

    /// Point j and its mirror image share the even and odd halves of one polynomial.
    template <bool kSlope>
    static HWY_INLINE void evaluate(const WindowPolynomials<Real>& window, const std::array<Real, kBatch>& offsets,
                                    int count, AxisWeights<Real>& out) {
        constexpr int kLast = kSlope ? kTerms - 2 : kTerms - 1;
        for (int i = 0; i < count; i += kLanes<Real>) {
            const auto t = hn::Load(D(), &offsets[i]);
            const auto t2 = t * t;
            for (int j = 0; j < (kOrder + 1) / 2; ++j) {
                const auto& coefficients = kSlope ? window.slope[j] : window.weight[j];
                auto even = broadcast(coefficients[kLast - kLast % 2]);
                auto odd = broadcast(coefficients[kLast - 1 + kLast % 2]);
                EWALDINE_UNROLL
                for (int k = kLast - 2; k >= 0; --k) {
                    auto& half = k % 2 == 0 ? even : odd;
                    half = hn::MulAdd(half, t2, broadcast(coefficients[k]));
                }
                hn::Store(kSlope ? hn::MulSub(odd, t, even) : hn::NegMulAdd(odd, t, even), D(),
                          &out.values[kOrder - j][i]);
                hn::Store(hn::MulAdd(odd, t, even), D(), &out.values[j + 1][i]);
            }
        }
    }

    /// Vector v of an atom's row along z.
    template <bool kSlope>
    static HWY_INLINE V evaluate_row(const ColumnTask<Real>& task, const MeshAtom<Real>& atom, int v) {
        constexpr int kLast = kSlope ? kTerms - 2 : kTerms - 1;
        const std::ptrdiff_t z = atom.cell() & ((1 << kCellZBits) - 1);
        const Real* table = (kSlope ? task.row_slopes : task.row_weights) + z * kTerms * kBandWidth + v * kStep;
        const V t = hn::Set(Tag(), atom.offset[2]);
        V sum = hn::Load(Tag(), table + kLast * kBandWidth);
        EWALDINE_UNROLL
        for (int k = kLast - 1; k >= 0; --k) sum = hn::MulAdd(sum, t, hn::Load(Tag(), table + k * kBandWidth));
        return sum;
    }

    /// 1 if the atom's first row is the second of its vector.
    static HWY_INLINE int count_skipped_rows(const MeshAtom<Real>& atom) {
        return kPaired ? atom.cell() >> kCellZBits & 1 : 0;
    }

    static HWY_INLINE Real* get_first_band(Real* slice, const MeshAtom<Real>& atom) {
        return slice + static_cast<std::ptrdiff_t>((atom.cell() >> kCellZBits) - count_skipped_rows(atom)) * kWidth;
    }

    /// The y weights of one band. `first` is the weight of the first band's first row.
    static HWY_INLINE V load_band_weights(const Real* first, int index) {
        if constexpr (kPaired) {
            return hn::IfThenElse(hn::FirstN(Tag(), kWidth), hn::Set(Tag(), first[2 * index * kBatch]),
                                  hn::Set(Tag(), first[(2 * index + 1) * kBatch]));
        } else {
            return hn::Set(Tag(), first[index * kBatch]);
        }
    }
};

}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
