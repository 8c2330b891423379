// A warp's shared memory in the pair kernel, and how its lanes read the atoms of a list.
#pragma once

#include "backend/atom_terms.hpp"
#include "cuda/pairs/list_layout.hpp"
#include "cuda/runtime/launch.cuh"

namespace ewaldine::cuda {

/// The search collects this many runs at a time, and each lane tests this many candidates, whose loads overlap.
inline constexpr int kRunsPerBatch = 3 * kWarp;
inline constexpr int kCandidatesPerLane = 2;

/// Consecutive slots in one image. A task's candidates are numbered through all its runs.
struct alignas(8) CandidateRun {
    int end;
    ListEntry base;  ///< Candidate n has the entry base + (n << kClusterSize).
};

/// A position relative to its task's origin, which is the middle atom, in units of ListGeometry::unit.
template <class Real>
struct alignas(16) RelativeAtom {
    std::array<Real, 3> position;
    Real value;
};

/// A point's squared distance from a target, less that from the origin, is offset + slope . position.
struct alignas(16) DistanceTest {
    std::array<float, 3> slope;
    float offset;
};

/// Values wait here, and not in registers, during the loops that do not use them.
template <class Real>
struct TaskWorkspace {
    /// For each image of the window, what makes a source's position relative to the origin.
    SortedAtom<Real> shifts[kWindowImages];
    /// These four are by target. A task is padded with copies of its last atom.
    RelativeAtom<Real> targets[kTaskAtoms];
    DistanceTest tests[kTaskAtoms];
    int ids[kTaskAtoms];
    PairSum<double> totals[kTaskAtoms];
    SortedAtom<Real> origin;
    TaskHeader header;
    CandidateRun runs[kRunsPerBatch + 1];
    /// The candidates that may be excluded, which the search appends a warp's worth at a time.
    ListEntry near_entries[(kCandidatesPerLane + 1) * kWarp];
    Real min_distance;  ///< In cutoffs. Closer pairs need more exact separations than the positions give.
};

template <class Real>
__device__ __forceinline__ TaskWorkspace<Real>& get_workspace() {
    return reinterpret_cast<TaskWorkspace<Real>*>(shared_memory())[warp_index()];
}

__device__ __forceinline__ int group_index() { return lane_index() / kGroupLanes; }
__device__ __forceinline__ int group_lane() { return lane_index() % kGroupLanes; }

/// These two stop the compiler from recomputing an address in each iteration of a loop to save its register.
template <class T>
__device__ __forceinline__ T* pin_global(T* address) {
    asm volatile("" : "+l"(address));
    __builtin_assume(__isGlobal(address));
    return address;
}

template <class T>
__device__ __forceinline__ T* pin_shared(T* address) {
    auto offset = static_cast<unsigned>(__cvta_generic_to_shared(address));
    offset = __shfl_sync(kAllLanes, offset, 0);
    return static_cast<T*>(__cvta_shared_to_generic(offset));
}

/// `value` must be equal in all lanes. The compiler then knows that branches on it do not diverge.
__device__ __forceinline__ int make_uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

/// Reads an element of an array that no running kernel writes.
template <class T>
__device__ __forceinline__ T load_read_only(const T* source) {
    using Word = std::conditional_t<sizeof(T) % sizeof(uint4) == 0, uint4, uint2>;
    Word words[sizeof(T) / sizeof(Word)];
#pragma unroll
    for (unsigned k = 0; k < sizeof(T) / sizeof(Word); ++k) words[k] = __ldg(reinterpret_cast<const Word*>(source) + k);
    T value;
    memcpy(&value, words, sizeof value);
    return value;
}

/// The element of `array` for an entry's slot. `array` starts at the entry's segment.
template <class T>
__device__ __forceinline__ T load_by_entry(const T* array, ListEntry entry) {
    constexpr unsigned kSlotUnit = 1U << kClusterSize;
    const unsigned slot_bits = entry & kSlotBits;
    const unsigned offset =
        sizeof(T) < kSlotUnit ? slot_bits / (kSlotUnit / sizeof(T)) : slot_bits * (sizeof(T) / kSlotUnit);
    return load_read_only(reinterpret_cast<const T*>(reinterpret_cast<const char*>(array) + offset));
}

__device__ __forceinline__ int get_entry_slot(ListEntry entry) {
    return static_cast<int>((entry & kSlotBits) >> kClusterSize);
}

/// A fixed-point coordinate is signed.
template <class T>
__device__ __forceinline__ T from_coordinate(std::uint32_t coordinate) {
    return static_cast<T>(static_cast<int>(coordinate));
}

template <class T>
__device__ __forceinline__ T from_coordinate(double coordinate) {
    return static_cast<T>(coordinate);
}

/// `shifts` is the workspace's.
template <class Real>
__device__ __forceinline__ RelativeAtom<Real> shift_source(const SortedAtom<Real>& atom, const SortedAtom<Real>* shifts,
                                                           ListEntry entry) {
    const SortedAtom<Real> shift = shifts[entry >> kImageShift];
    RelativeAtom<Real> relative{{}, atom.value};
#pragma unroll
    for (int c = 0; c < 3; ++c) relative.position[c] = from_coordinate<Real>(atom.position[c] + shift.position[c]);
    return relative;
}

/// Fills the workspace's shifts for the window whose lowest image is `first_image`.
template <class Real>
__device__ __forceinline__ void set_window(const ListGeometry<Real>& geometry, const SortedAtom<Real>& origin,
                                           const Int3& first_image) {
    const Int3 in_window = decode_image(lane_index() % kWindowImages);
    SortedAtom<Real> shift{};
#pragma unroll
    for (int c = 0; c < 3; ++c) {
#pragma unroll
        for (int a = 0; a < 3; ++a)
            shift.position[c] += static_cast<Coordinate<Real>>(first_image[a] + in_window[a]) * geometry.vectors[a][c];
        shift.position[c] -= origin.position[c];
    }
    if (lane_index() < kWindowImages) get_workspace<Real>().shifts[lane_index()] = shift;
    __syncwarp();
}

/// From `source` to `target`, in the caller's units.
template <class Real>
__device__ __forceinline__ Vector get_coarse_separation(const RelativeAtom<Real>& target,
                                                        const RelativeAtom<Real>& source, double unit) {
    const auto& [x, y, z] = target.position;
    return scaled(minus({x, y, z}, {source.position[0], source.position[1], source.position[2]}), unit);
}

}  // namespace ewaldine::cuda
