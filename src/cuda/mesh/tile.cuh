// Shared by spreading and gathering: tile-relative atom encoding, window weights, and assigning atoms to lanes.
#pragma once

#include "cuda/mesh/mesh_kernels.hpp"
#include "cuda/runtime/launch.cuh"

namespace ewaldine::cuda {

template <class Real>
__device__ __forceinline__ int get_cell_index(Fraction<Real> fraction, int points) {
    if constexpr (sizeof(Real) == sizeof(float)) {
        return static_cast<int>(__umulhi(fraction, points));
    } else {
        return static_cast<int>(__umul64hi(fraction, points));
    }
}

/// From the middle of the cell, in signed fixed point.
template <class Real>
__device__ __forceinline__ Fraction<Real> get_cell_offset(Fraction<Real> fraction, int points) {
    return fraction * points - (Fraction<Real>{1} << (8 * sizeof(Real) - 1));
}

template <class Real>
__device__ __forceinline__ Real to_real(Fraction<Real> offset) {
    constexpr Real kUnit = sizeof(Real) == sizeof(float) ? 0x1p-32 : 0x1p-64;
    return static_cast<Real>(static_cast<std::make_signed_t<Fraction<Real>>>(offset)) * kUnit;
}

template <class Real>
__device__ __forceinline__ bool is_out_of_tile_atom(const TileAtom<Real>& atom) {
    return (atom.words[2] & 1) != 0;
}

/// The shared-memory index of an in-tile atom's first stencil point. It is packed into the low bytes of the offsets,
/// which changes them by less than their rounding to Real.
template <class Real>
__device__ __forceinline__ int get_first_point(const TileAtom<Real>& atom) {
    return static_cast<int>(__byte_perm(atom.words[0], atom.words[1], 0x40) & 0xFFFF);
}

/// Fails past half a million cells from the origin. Adding a power of two rounds to 32 fractional bits, which are left
/// in the low word, and needs no slow conversion.
__device__ __forceinline__ bool to_fraction_fast(const Matrix& reciprocal, const Vector& position,
                                                 std::array<Fraction<float>, 3>& fraction) {
    constexpr double kShift = 0x1.8p20;
    unsigned other_exponents = 0;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
        const Vector& b = reciprocal[a];
        const double shifted = fma(b[0], position[0], fma(b[1], position[1], fma(b[2], position[2], kShift)));
        fraction[a] = __double2loint(shifted);
        other_exponents |= __double2hiint(shifted) ^ __double2hiint(kShift);
    }
    return other_exponents >> 20 == 0;
}

/// Returns false if the position is unusable, which leaves the fraction arbitrary.
template <class Real>
__device__ __forceinline__ bool to_fraction(const Matrix& reciprocal, const Vector& position,
                                            std::array<Fraction<Real>, 3>& fraction) {
    Vector s;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
        s[a] = dot(reciprocal[a], position);
        const auto bits = static_cast<unsigned long long>(__double2ll_rn((s[a] - rint(s[a])) * 0x1p63)) << 1;
        fraction[a] = static_cast<Fraction<Real>>(bits >> (64 - 8 * sizeof(Real)));
    }
    return is_usable_position(s);
}

/// One block's tile.
struct Tile {
    Int3 origin;

    __device__ Tile(const Tiling& tiling, unsigned index) {
        const unsigned row = index / tiling.tiles[2];
        const unsigned plane = row / tiling.tiles[1];
        origin = {static_cast<int>(plane) * tiling.cells[0],
                  static_cast<int>(row - plane * tiling.tiles[1]) * tiling.cells[1],
                  static_cast<int>(index - row * tiling.tiles[2]) * tiling.cells[2]};
    }

    template <class Real>
    __device__ __forceinline__ TileAtom<Real> encode_atom(const Tiling& tiling,
                                                          const std::array<Fraction<Real>, 3>& fraction,
                                                          Real charge) const {
        std::array<unsigned, 3> local;
        std::array<Fraction<Real>, 3> offset;
        bool in_tile = true;
#pragma unroll
        for (int a = 0; a < 3; ++a) {
            local[a] = get_cell_index<Real>(fraction[a], tiling.grid[a]) - origin[a];
            local[a] = min(local[a], local[a] + tiling.grid[a]);
            in_tile &= local[a] < tiling.cells[a] + tiling.margin;
            offset[a] = get_cell_offset<Real>(fraction[a], tiling.grid[a]);
        }
        if (!in_tile) return {{fraction[0], fraction[1], fraction[2] | 1}, charge};
        const unsigned first = local[0] * tiling.plane_stride + local[1] * tiling.span[2] + local[2];
        constexpr Fraction<Real> kByte = 0xFF;
        return {
            {(offset[0] & ~kByte) | (first & kByte), (offset[1] & ~kByte) | first >> 8, offset[2] & ~Fraction<Real>{1}},
            charge};
    }

    /// The block calls visit(true, index in shared memory, index in the grid) for each of the tile's points. Padding
    /// calls pass false and valid indices, which keeps the loop branch-free.
    template <class Visit>
    __device__ __forceinline__ void for_each_point(const Tiling& tiling, const Visit& visit) const {
        constexpr int kUnrolledPlanes = 4;
        const int grid_plane = tiling.grid[1] * tiling.grid[2];
        const int grid_points = tiling.grid_points();
        const float inverse_row = __frcp_rn(static_cast<float>(tiling.span[2]));
#pragma unroll 1
        for (int first = threadIdx.x; first < tiling.span[1] * tiling.span[2]; first += blockDim.x) {
            const int row = static_cast<int>((static_cast<float>(first) + 0.5F) * inverse_row);
            const int y = wrap(origin[1] + row, tiling.grid[1]);
            const int z = wrap(origin[2] + first - row * tiling.span[2], tiling.grid[2]);
            unsigned global = origin[0] * grid_plane + y * tiling.grid[2] + z;
            int local = first;
#pragma unroll 1
            for (int remaining_planes = tiling.span[0]; remaining_planes > 0; remaining_planes -= kUnrolledPlanes) {
#pragma unroll
                for (int k = 0; k < kUnrolledPlanes; ++k) {
                    visit(k < remaining_planes, local, global);
                    local += k + 1 < remaining_planes ? tiling.plane_stride : 0;
                    global += grid_plane;
                    global = min(global, global - grid_points);
                }
            }
        }
    }

    static __device__ __forceinline__ int wrap(int index, int points) {
        while (index >= points) index -= points;
        return index;
    }
};

/// The first half of a window's polynomials, compact enough to be a kernel's argument.
template <class Real, int kOrder>
struct HalfWindow {
    static constexpr int kTerms = get_window_term_count(kOrder);
    static constexpr int kPoints = (kOrder + 1) / 2;

    Real coefficients[kPoints][kTerms];

    explicit HalfWindow(const std::array<std::array<Real, kMaxWindowTerms>, kMaxOrder>& table) {
        for (int j = 0; j < kPoints; ++j) std::copy_n(table[j].begin(), kTerms, coefficients[j]);
    }

    template <bool kSlope>
    __device__ __forceinline__ Real evaluate_one(Real t, int j) const {
        const bool mirrored = j >= kPoints;
        const Real value = horner(coefficients[mirrored ? kOrder - 1 - j : j], kTerms, mirrored ? -t : t).value;
        return kSlope && mirrored ? -value : value;
    }

    /// Point j and its mirror image share the even and odd halves of one polynomial.
    template <bool kSlope = false>
    __device__ __forceinline__ void evaluate(Real t, Real (&out)[kOrder]) const {
        constexpr int kLast = kSlope ? kTerms - 2 : kTerms - 1;
        const Real t2 = t * t;
#pragma unroll
        for (int j = 0; j < kPoints; ++j) {
            Real even = coefficients[j][kLast - kLast % 2];
            Real odd = coefficients[j][kLast - 1 + kLast % 2];
#pragma unroll
            for (int k = kLast - 2; k >= 0; --k) {
                Real& half = k % 2 == 0 ? even : odd;
                half = fma(half, t2, coefficients[j][k]);
            }
            if (2 * j + 1 == kOrder) {
                out[j] = kSlope ? odd * t : even;
            } else {
                out[kOrder - 1 - j] = kSlope ? fma(odd, t, -even) : fma(-odd, t, even);
                out[j] = fma(odd, t, even);
            }
        }
    }
};

/// The loop over a stencil's planes is never unrolled: fetching more code costs a small system more than looping does.
constexpr int get_row_unroll_factor(int order) { return order <= 8 ? order : 1; }

/// Shifts `values` down by one. Indexing with a loop counter would spill the array to local memory.
template <class Real, int kCount>
__device__ __forceinline__ void shift_down(Real (&values)[kCount]) {
#pragma unroll
    for (int k = 0; k + 1 < kCount; ++k) values[k] = values[k + 1];
}

/// The stencil of an atom outside its tile's margin. A whole warp processes it, one point per lane.
template <class Real, int kOrder>
class OutOfTileAtom {
public:
    /// Lane j holds each axis's value for point j.
    using Weights = std::array<Real, 3>;

    __device__ OutOfTileAtom(const Int3& grid, const TileAtom<Real>& atom) : grid_(grid), atom_(atom) {}

    template <bool kSlope = false>
    __device__ __forceinline__ Weights evaluate(const HalfWindow<Real, kOrder>& window) const {
        Weights lane_weights{};
#pragma unroll
        for (int a = 0; a < 3; ++a)
            lane_weights[a] = window.template evaluate_one<kSlope>(
                to_real<Real>(get_cell_offset<Real>(atom_.words[a], grid_[a])), min(lane_index(), kOrder - 1));
        return lane_weights;
    }

    /// Calls visit(is_point, index in the grid, select_weights), where select_weights(weights) returns the point's
    /// weight along each axis.
    template <class Visit>
    __device__ __forceinline__ void for_each_point(const Visit& visit) const {
#pragma unroll 1
        for (int first = 0; first < cube(kOrder); first += kWarp) {
            const int point = min(first + lane_index(), cube(kOrder) - 1);
            const Int3 j{point / square(kOrder), point / kOrder % kOrder, point % kOrder};
            int index = 0;
#pragma unroll
            for (int a = 0; a < 3; ++a)
                index = index * grid_[a] + Tile::wrap(get_cell_index<Real>(atom_.words[a], grid_[a]) + j[a], grid_[a]);
            visit(first + lane_index() == point, index, [&](const Weights& lane_weights) {
                return Weights{__shfl_sync(kAllLanes, lane_weights[0], j[0]),
                               __shfl_sync(kAllLanes, lane_weights[1], j[1]),
                               __shfl_sync(kAllLanes, lane_weights[2], j[2])};
            });
        }
    }

private:
    const Int3& grid_;
    TileAtom<Real> atom_;
};

/// Assigns a batch of atoms to lanes in rounds, so that lane b gets those whose first point lies in bank b of shared
/// memory. All lanes step through their stencils with equal offsets, so there are no bank conflicts. The few atoms that
/// overflow the fullest banks form extra rounds, which do conflict.
class BankScheduler {
public:
    /// One counter per bank, then the overflow and out-of-tile counters. They must start at zero.
    using Counters = std::array<int, kWarp + 2>;

    __device__ __forceinline__ BankScheduler(const Tiling& tiling, Counters& counters, std::uint16_t* table, int atoms)
        : counters_(counters), table_(table), last_entry_(tiling.get_schedule_size() - 1), rounds_(atoms / kWarp + 1) {}

    static __device__ __forceinline__ void clear(Counters& counters) {
        if (threadIdx.x < counters.size()) counters[threadIdx.x] = 0;
    }

    /// A barrier must follow the last call.
    template <class Real>
    __device__ __forceinline__ void add(int slot, const TileAtom<Real>& atom) const {
        const bool out_of_tile = is_out_of_tile_atom(atom);
        const int bank = out_of_tile ? kOutOfTileCounter : static_cast<int>(atom.words[0] % kWarp);
        const int rank = atomicAdd(&counters_[bank], 1);
        int entry = out_of_tile ? last_entry_ - rank : rank * kWarp + bank;
        if (!out_of_tile && rank >= rounds_) entry = rounds_ * kWarp + atomicAdd(&counters_[kOverflowCounter], 1);
        table_[entry] = static_cast<std::uint16_t>(slot);
    }

    [[nodiscard]] __device__ int get_out_of_tile_count() const { return counters_[kOutOfTileCounter]; }

    /// Each lane calls visit(slot) for its in-tile atoms. The slower overflow rounds run first.
    template <class Visit>
    __device__ __forceinline__ void for_each_in_tile(const Visit& visit) const {
        const int in_bank = min(counters_[lane_index()], rounds_) * kWarp;
        const int end = rounds_ * kWarp + counters_[kOverflowCounter];
#pragma unroll 1
        for (int round = (end - 1) / kWarp * kWarp - warp_index() * kWarp; round >= 0; round -= blockDim.x) {
            const int entry = round + lane_index();
            if (entry < (round < rounds_ * kWarp ? in_bank : end)) visit(table_[entry]);
            __syncwarp();
        }
    }

    /// Each warp calls visit(slot) for its out-of-tile atoms, from the last warp, which has the fewest in-tile atoms.
    template <class Visit>
    __device__ __forceinline__ void for_each_out_of_tile(const Visit& visit) const {
        const int count = get_out_of_tile_count();
#pragma unroll 1
        for (int k = warp_count() - 1 - warp_index(); k < count; k += warp_count()) visit(table_[last_entry_ - k]);
    }

private:
    static constexpr int kOverflowCounter = kWarp;
    static constexpr int kOutOfTileCounter = kWarp + 1;

    Counters& counters_;
    std::uint16_t* table_;
    int last_entry_;
    int rounds_;
};

/// The layout of a block's dynamic shared memory, whose size is Tiling::shared_bytes.
template <class Point, class Real>
struct SharedTile {
    Point* points;
    TileAtom<Real>* atoms;
    std::uint16_t* table;

    __device__ explicit SharedTile(const Tiling& tiling)
        : points(reinterpret_cast<Point*>(shared_memory())),
          atoms(reinterpret_cast<TileAtom<Real>*>(shared_memory() + tiling.shared_points() * sizeof(Real))),
          table(reinterpret_cast<std::uint16_t*>(atoms + tiling.batch)) {}
};

/// One of the caller's arrays, as a kernel addresses it with a single instruction.
template <class Byte, int kComponents>
struct StridedArray {
    std::array<Byte*, kComponents> first;
    int stride;  ///< In bytes.
    bool single;

    template <class Void>
    explicit StridedArray(const BasicView<Void>& view)
        : stride(view.count > 1 ? static_cast<int>(view.stride * get_element_bytes(view.precision)) : 0),
          single(view.precision == Precision::Single) {
        for (int c = 0; c < kComponents; ++c) {
            first[c] = static_cast<Byte*>(view.data) + c * view.component_stride * get_element_bytes(view.precision);
        }
    }
};

}  // namespace ewaldine::cuda
