#pragma GCC diagnostic ignored "-Wpsabi"  // Every function that takes one is inlined.

#include <cstring>

#include "backend/batch/outputs.hpp"
#include "backend/batch/pairs.hpp"
#include "cpu/batch/batch.hpp"
#include "cpu/batch/packs.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/batch/batch_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/runtime/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

inline constexpr int kDoubles = std::max(kLanes<double>, 2);

/// Stream compaction: most atoms of a run are beyond the reach, and this packs the others into full vectors.
template <class Real, class Pack, class Packs>
class CompactionQueue {
public:
    void push(const Pack& key, const Packs& packs, const auto& add) {
        const auto parts = std::bit_cast<std::array<Pack, kRows>>(packs);
        if constexpr (kWidth == kLanes<Real>) {
            const hn::ScalableTag<Real> d;
            const auto mask = std::bit_cast<Vec<Real>>(key) < broadcast<Real>(1);
            const auto pack = make_packer<Real>(mask);
            EWALDINE_UNROLL
            for (int k = 0; k < kRows; ++k) hn::StoreU(pack(std::bit_cast<Vec<Real>>(parts[k])), d, &rows_[k][size_]);
            size_ += static_cast<int>(hn::CountTrue(d, mask));
        } else {
            for (int lane = 0; lane < kWidth; size_ += key[lane++] < 1 ? 1 : 0) {
                for (int k = 0; k < kRows; ++k) rows_[k][size_] = parts[k][lane];
            }
        }
        if (size_ > kCapacity - kWidth) drain(add);
    }

    void drain(const auto& add) {
        for (auto& row : rows_) std::memset(&row[size_], 0, sizeof(Pack));
        for (int first = 0; first < size_; first += kWidth) {
            std::array<Pack, kRows> parts;
            EWALDINE_UNROLL
            for (int k = 0; k < kRows; ++k) std::memcpy(&parts[k], &rows_[k][first], sizeof(Pack));
            add(std::bit_cast<Packs>(parts));
        }
        size_ = 0;
    }

private:
    static constexpr int kWidth = sizeof(Pack) / sizeof(Real);
    static constexpr int kRows = sizeof(Packs) / sizeof(Pack);
    static constexpr int kCapacity = 128;

    alignas(Pack) std::array<std::array<Real, kCapacity + kWidth>, kRows> rows_;
    int size_ = 0;
};

/// Lanes that occupy one vector register.
template <class Real, int kCount>
struct VectorLanes {
    using Scalar = Real;
    using Pack = PackOf<Real, kCount>::Type;
    using Half = VectorLanes<Real, std::max(kCount / 2, 1)>;
    template <class Packs>
    using Queue = CompactionQueue<Real, Pack, Packs>;
    static constexpr int kWidth = kCount;

    static bool is_first() { return true; }
    static Pack get_indices() {
        static constexpr std::array<double, 16> kLaneIndices{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        return load(kLaneIndices.data());
    }
    static Pack load(const double* source, double origin = 0) {
        if constexpr (kWidth <= kDoubles) {
            typename PackOf<double, kWidth>::Type values;
            std::memcpy(&values, source, sizeof values);
            return __builtin_convertvector(values - origin, Pack);
        } else {
            return concatenate_halves(Half::load(source, origin), Half::load(source + kWidth / 2, origin),
                                      std::make_index_sequence<kWidth>());
        }
    }
    template <std::size_t... kIndices>
    static Pack concatenate_halves(const auto& low, const auto& high, std::index_sequence<kIndices...> /*lanes*/) {
        return __builtin_shufflevector(low, high, kIndices...);
    }
    static Pack select_if_less(const Pack& a, const Pack& b, const Pack& x, const Pack& y) { return a < b ? x : y; }
    static Pack compute_rsqrt(Pack x) {
        for (int lane = 0; lane < kWidth; ++lane) x[lane] = std::sqrt(x[lane]);
        return 1 / x;
    }
    static Real sum(const Pack& pack) {
        if constexpr (kWidth == 2) {
            return pack[0] + pack[1];
        } else {
            const auto [low, high] = std::bit_cast<std::array<typename Half::Pack, 2>>(pack);
            return Half::sum(low + high);
        }
    }
};

/// Lanes that hold one row of a stencil, in several registers.
template <int kCount>
struct RowLanes {
    using Part = VectorLanes<double, kDoubles>;
    using Pack = LongPack<Part::Pack, kCount / kDoubles>;
    static constexpr int kWidth = kCount;

    static bool is_first() { return true; }
    static Pack load(const double* source) {
        return Pack::generate([&](auto& part, int k) HWY_ATTR { part = Part::load(source + k * kDoubles); });
    }
    static void store(const Pack& pack, double* target) {
        EWALDINE_UNROLL
        for (int k = 0; k < kWidth / kDoubles; ++k)
            std::memcpy(target + k * kDoubles, &pack.parts[k], sizeof pack.parts[k]);
    }
    static double at(const Pack& pack, int lane) { return reinterpret_cast<const double*>(&pack)[lane]; }
    static double sum(const Pack& pack) {
        auto total = pack.parts[0];
        for (int k = 1; k < kWidth / kDoubles; ++k) total += pack.parts[k];
        return Part::sum(total);
    }
};

template <class Real, class W>
HWY_FLATTEN void sum_pairs(const W& workspace, int system, int begin, int end) {
    using Lanes = VectorLanes<Real, std::max(kLanes<Real>, 2)>;
    for (int atom = begin; atom < end; ++atom) batch::sum_pairs<Lanes>(workspace, system, atom);
}

template <class W, int kWidth>
HWY_FLATTEN void spread_planes(const W& workspace, int index, int low, int high) {
    using Lanes = RowLanes<kWidth>;
    const batch::System& system = workspace.systems[index];
    const std::array grids = workspace.grids;
    const auto add = [&](int point, const auto& values) HWY_ATTR {
        const auto sum = batch::load_parts<Lanes, W::kDual>(grids, point) + values;
        Lanes::store(value_of(sum), grids[0] + point);
        if constexpr (W::kDual) Lanes::store(sum.tangent, grids[1] + point);
    };
    for (int atom = 0; atom < system.atoms; ++atom) {
        const int first =
            batch::locate_stencil(workspace, system, workspace.get_start(index, batch::kAtoms) + atom, 0).first;
        const int planes_to_range = first < high ? low - first : low - first + system.grid[0];
        if (planes_to_range < workspace.params.order) batch::spread_atom<Lanes>(workspace, index, atom, low, high, add);
    }
}

template <class W, int kWidth>
HWY_FLATTEN batch::Totals<typename W::Wide> finish_atoms(const W& workspace, int system, int begin, int end) {
    batch::Totals<typename W::Wide> totals{};
    for (int atom = begin; atom < end; ++atom) totals += batch::finish_atom<RowLanes<kWidth>>(workspace, system, atom);
    return totals;
}

template <class W>
void fill_kernels(BatchKernels<W>& kernels, int width) {
    kernels = {sum_pairs<float, W>, sum_pairs<double, W>, width == 8 ? spread_planes<W, 8> : spread_planes<W, 16>,
               width == 8 ? finish_atoms<W, 8> : finish_atoms<W, 16>};
}

AllBatchKernels make_batch_kernels(int width) {
    AllBatchKernels all{};
    std::apply([&](auto&... kernels) { (fill_kernels(kernels, width), ...); }, all);
    return all;
}

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(make_batch_kernels);
AllBatchKernels get_batch_kernels(int width) { return HWY_DYNAMIC_DISPATCH(make_batch_kernels)(width); }

}  // namespace ewaldine::cpu
#endif
