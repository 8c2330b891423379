// Transposing loads and stores of records of four scalars. Compiled once for each of Highway's targets.
#if defined(EWALDINE_CPU_TRANSPOSE_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef EWALDINE_CPU_TRANSPOSE_INL_HPP
#undef EWALDINE_CPU_TRANSPOSE_INL_HPP
#else
#define EWALDINE_CPU_TRANSPOSE_INL_HPP
#endif

#include "core/portable.hpp"
#include "cpu/runtime/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {

/// One record in each lane.
template <class T>
using Quad = std::array<Vec<T>, 4>;

/// The lanes in 128 bits, or 1 for the scalar target.
template <class T>
constexpr int kBlockLanes = std::min<int>(16 / sizeof(T), kLanes<T>);

/// Transposes each square of kBlockLanes vectors by kBlockLanes lanes.
template <class T>
HWY_INLINE Quad<T> transpose_blocks(const Quad<T>& v) {
    [[maybe_unused]] const hn::ScalableTag<T> d;
    if constexpr (kBlockLanes<T> == 1) {
        return v;
    } else if constexpr (kBlockLanes<T> == 2) {
        return {InterleaveLower(d, v[0], v[1]), InterleaveUpper(d, v[0], v[1]), InterleaveLower(d, v[2], v[3]),
                InterleaveUpper(d, v[2], v[3])};
    } else {
        const Quad<T> t{InterleaveLower(d, v[0], v[2]), InterleaveUpper(d, v[0], v[2]), InterleaveLower(d, v[1], v[3]),
                        InterleaveUpper(d, v[1], v[3])};
        return {InterleaveLower(d, t[0], t[2]), InterleaveUpper(d, t[0], t[2]), InterleaveLower(d, t[1], t[3]),
                InterleaveUpper(d, t[1], t[3])};
    }
}

/// Fills each block of a vector from get_address(lane) + offset, with `lane` rising by kBlockLanes.
template <class D, class GetAddress>
HWY_INLINE hn::Vec<D> load_blocks(D d, const GetAddress& get_address, int lane, int offset) {
    constexpr int kCount = static_cast<int>(hn::MaxLanes(D()));
    if constexpr (kCount == kBlockLanes<hn::TFromD<D>>) {
        return hn::Load(d, get_address(lane) + offset);
    } else {
        const hn::Half<D> half;
        return Combine(d, load_blocks(half, get_address, lane + kCount / 2, offset),
                       load_blocks(half, get_address, lane, offset));
    }
}

/// Adds each block of a vector to the memory that load_blocks reads.
template <class D, class GetAddress>
HWY_INLINE void add_blocks(hn::Vec<D> v, D d, const GetAddress& get_address, int lane, int offset) {
    constexpr int kCount = static_cast<int>(hn::MaxLanes(D()));
    if constexpr (kCount == kBlockLanes<hn::TFromD<D>>) {
        auto* target = get_address(lane) + offset;
        hn::Store(hn::Load(d, target) + v, d, target);
    } else {
        const hn::Half<D> half;
        add_blocks(LowerHalf(half, v), half, get_address, lane, offset);
        add_blocks(UpperHalf(half, v), half, get_address, lane + kCount / 2, offset);
    }
}

/// Loads the record at get_address(lane), which must be aligned to 16 bytes, into each lane.
template <class T, class GetAddress>
HWY_INLINE Quad<T> load_transposed(const GetAddress& get_address) {
    Quad<T> rows;
    EWALDINE_UNROLL
    for (int k = 0; k < 4; ++k)
        rows[k] = load_blocks(hn::ScalableTag<T>(), get_address, k % kBlockLanes<T>, k - k % kBlockLanes<T>);
    return transpose_blocks<T>(rows);
}

/// Adds each lane's values to the record at get_address(lane).
template <class T, class GetAddress>
HWY_INLINE void add_transposed(const Quad<T>& values, const GetAddress& get_address) {
    const Quad<T> rows = transpose_blocks<T>(values);
    EWALDINE_UNROLL
    for (int k = 0; k < 4; ++k)
        add_blocks(rows[k], hn::ScalableTag<T>(), get_address, k % kBlockLanes<T>, k - k % kBlockLanes<T>);
}

/// Adds the sum of all lanes' values to one record.
template <class T>
HWY_INLINE void add_lane_sums(const Quad<T>& values, T* record) {
    Quad<T> rows = transpose_blocks<T>(values);
    EWALDINE_UNROLL
    for (int first = 0; first < 4; first += kBlockLanes<T>) {
        EWALDINE_UNROLL
        for (int k = 1; k < kBlockLanes<T>; ++k) rows[first] += rows[first + k];
        add_blocks(rows[first], hn::ScalableTag<T>(), [record](int /*lane*/) { return record; }, 0, first);
    }
}

}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
