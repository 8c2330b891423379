// Compiled once for each of Highway's targets, hence the toggling guard.
#if defined(EWALDINE_CPU_SIMD_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef EWALDINE_CPU_SIMD_INL_HPP
#undef EWALDINE_CPU_SIMD_INL_HPP
#else
#define EWALDINE_CPU_SIMD_INL_HPP
#endif

#include <hwy/highway.h>

#include <array>
#include <bit>

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr int kLanes = static_cast<int>(hn::MaxLanes(hn::ScalableTag<T>()));

template <class T>
using Vec = hn::Vec<hn::ScalableTag<T>>;

template <class T>
HWY_INLINE Vec<T> broadcast(T value) {
    return hn::Set(hn::ScalableTag<T>(), value);
}

template <class T>
HWY_INLINE Vec<double> load_doubles(const T* source) {
    const hn::ScalableTag<double> d;
    if constexpr (sizeof(T) == sizeof(double)) {
        return hn::LoadU(d, source);
    } else {
        return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, decltype(d)>(), source));
    }
}

/// 0, 1, 2 and so on, as integers of the same width.
template <class T>
HWY_INLINE auto get_lane_indices() {
    static constexpr std::array<hwy::MakeSigned<T>, 16> kIndices{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return hn::LoadU(hn::ScalableTag<hwy::MakeSigned<T>>(), kIndices.data());
}

template <class D, class Mask>
HWY_INLINE unsigned to_bits(D d, Mask mask) {
    std::uint64_t bits = 0;
    hn::StoreMaskBits(d, mask, reinterpret_cast<std::uint8_t*>(&bits));
    return static_cast<unsigned>(std::endian::native == std::endian::little ? bits : __builtin_bswap64(bits));
}

/// Returns a function that moves the selected lanes of a vector to the front.
template <class T>
HWY_INLINE auto make_packer(hn::Mask<hn::ScalableTag<T>> selected) {
    if constexpr (kLanes<T> * sizeof(T) == 64) {
        return [selected](Vec<T> v) HWY_ATTR { return hn::Compress(v, selected); };
    } else {
        // Without an instruction for it, Highway 1.0.3's Compress copies its table on every call.
        static constexpr auto kSetBits = [] {
            std::array<std::array<hwy::MakeSigned<T>, kLanes<T>>, 1 << kLanes<T>> table{};
            for (unsigned mask = 0; mask < table.size(); ++mask) {
                for (unsigned bits = mask, k = 0; bits != 0; bits &= bits - 1)
                    table[mask][k++] = std::countr_zero(bits);
            }
            return table;
        }();
        const hn::ScalableTag<T> d;
        const auto order = hn::SetTableIndices(d, kSetBits[to_bits(d, selected)].data());
        return [order](Vec<T> v) HWY_ATTR { return hn::TableLookupLanes(v, order); };
    }
}

template <class D>
HWY_INLINE auto sum_lanes(D d, hn::Vec<D> v) {
    return hn::GetLane(hn::SumOfLanes(d, v));
}

}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
