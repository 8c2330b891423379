// Spreading. A block sums its tile in shared memory in fixed point, where atomics are fast and their order does not
// matter, and then adds the tile to the grid.
#include <limits>

#include "cuda/mesh/sort.cuh"

namespace ewaldine::cuda {

namespace {

/// A tile is added to the grid at least this often, which bounds its sums.
constexpr int kAtomsPerFlush = 4096;

template <class Real>
struct FixedPoint;

// In [2^kBits, 2^(kBits + 1)), consecutive bit patterns of a Real are consecutive integers.
template <>
struct FixedPoint<float> {
    using Value = unsigned;
    static constexpr int kBits = 23;
    static constexpr int kSumBits = 31;

    static __device__ __forceinline__ Value bits(float value) { return __float_as_uint(value); }
    static __device__ __forceinline__ Value round(float value) { return __float2int_rn(value); }
    static __device__ __forceinline__ void add(unsigned* point, int /*limb_stride*/, Value value) {
        atomicAdd(point, value);
    }
    static __device__ __forceinline__ Value read(const unsigned* point, int /*limb_stride*/) { return *point; }
    static __device__ __forceinline__ void add_to_grid(double* point, Value value, double quantum, bool enabled) {
        reduce_add_global(point, static_cast<int>(value) * quantum, enabled && value != 0);
    }
};

template <>
struct FixedPoint<double> {
    using Value = unsigned long long;
    static constexpr int kBits = 52;
    static constexpr int kSumBits = 63;

    static __device__ __forceinline__ Value bits(double value) { return __double_as_longlong(value); }
    static __device__ __forceinline__ Value round(double value) { return __double2ll_rn(value); }
    /// Shared memory has native atomics for 32 bits only, so the carry is propagated explicitly.
    static __device__ __forceinline__ void add(unsigned* point, int limb_stride, Value value) {
        const auto low = static_cast<unsigned>(value);
        const unsigned carry = atomicAdd(point, low) + low < low ? 1 : 0;
        atomicAdd(point + limb_stride, static_cast<unsigned>(value >> 32) + carry);
    }
    static __device__ __forceinline__ Value read(const unsigned* point, int limb_stride) {
        return static_cast<Value>(point[limb_stride]) << 32 | *point;
    }
    static __device__ __forceinline__ void add_to_grid(double* point, Value value, double quantum, bool enabled) {
        reduce_add_global(point, static_cast<unsigned>(value) * quantum, enabled && value != 0);
        reduce_add_global(point + 1, static_cast<int>(value >> 32) * (0x1p32 * quantum), enabled && value != 0);
    }
};

template <class Real>
struct SpreadArguments {
    MeshView<Real> mesh;
    AtomSource source;
    double* grid;
    PackedError* error;
    Real peak;  ///< The largest weight, plus a margin for a fitted window's slightly negative weights.
};

/// The power of two that scales a tile's charges so that neither one row of a stencil nor a point's sum can overflow.
template <class Real>
__device__ __forceinline__ int get_scale_exponent(Real largest_charge, Real peak, int atoms) {
    constexpr Real kMinBound = sizeof(Real) == sizeof(float) ? 1e-28 : 1e-280;
    constexpr Real kRowsInSum = 1ULL << (FixedPoint<Real>::kSumBits - FixedPoint<Real>::kBits);
    const Real accumulation_factor =
        max(Real{1}, static_cast<Real>(min(atoms, kAtomsPerFlush)) * peak * (1 / kRowsInSum));
    const Real bound = max(largest_charge * peak * peak * accumulation_factor, kMinBound);
    constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;
    return FixedPoint<Real>::kBits - 1 -
           (static_cast<int>(FixedPoint<Real>::bits(bound) >> FixedPoint<Real>::kBits) - kBias);
}

/// In double precision all tiles share one scale, which keeps the grid's sums exact whatever the charges.
__global__ void find_largest_charge(const ConstView charges, SortState* state) {
    await_previous_kernel();
    double largest = 0;
    for (int atom = thread_index(); atom < static_cast<int>(charges.count); atom += thread_count()) {
        const double charge = load(charges, atom);
        if (is_usable_charge(charge)) largest = fmax(largest, fabs(charge));
    }
    largest = warp_max(largest);
    if (lane_index() == 0) atomicMax(&state->largest_charge, __double_as_longlong(largest));
}

/// Loads and schedules a batch of the tile's atoms. Returns the largest charge magnitude that this thread loaded.
template <class Real>
__device__ __forceinline__ Real read_batch(const SpreadArguments<Real>& arguments, const Tile& tile,
                                           const BankScheduler& scheduler, int first, int count,
                                           TileAtom<Real>* atoms) {
    constexpr int kThreadAtoms = kAtomsPerThread<Real>;
    const AtomSource& source = arguments.source;
    if (static_cast<int>(threadIdx.x) >= count) return 0;
    // Until the order is known to be current, an index may be left from a larger system.
    const auto load_id = [&](int slot) {
        return min(__ldcg(arguments.mesh.tiled.ids + first + slot), source.count - 1);
    };
    int id[kThreadAtoms];
#pragma unroll
    for (int k = 0; k < kThreadAtoms; ++k)
        id[k] = load_id(min(static_cast<int>(threadIdx.x + k * blockDim.x), count - 1));
    Real charge[kThreadAtoms][1];
    std::array<Fraction<Real>, 3> fraction[kThreadAtoms];
    load_atom_values(source.charges, id, charge);
    unsigned slow_path_mask = source.load_fractions<Real>(id, fraction);
    Real largest = 0;
    const auto store_atom = [&](int slot, const std::array<Fraction<Real>, 3>& atom_fraction, Real atom_charge) {
        const TileAtom<Real> atom = tile.encode_atom(arguments.mesh.tiling, atom_fraction, atom_charge);
        largest = max(largest, abs(atom_charge));
        atoms[slot] = atom;
        scheduler.add(slot, atom);
    };
#pragma unroll
    for (int k = 0; k < kThreadAtoms; ++k) {
        const int slot = threadIdx.x + k * blockDim.x;
        if (slot >= count) break;
        slow_path_mask |= is_usable_charge(charge[k][0]) ? 0 : 1U << k;
        if ((slow_path_mask >> k & 1) == 0) store_atom(slot, fraction[k], charge[k][0]);
    }
    // The slow path reloads its atoms, so that the fast path need not keep positions in registers.
#pragma unroll 1
    for (int slot = threadIdx.x; slow_path_mask != 0 && slot < count; slot += blockDim.x, slow_path_mask >>= 1) {
        if ((slow_path_mask & 1) == 0) continue;
        const int atom[1] = {load_id(slot)};
        Vector position[1];
        Real reloaded_charge[1][1];
        load_atom_values(source.positions, atom, position);
        load_atom_values(source.charges, atom, reloaded_charge);
        const bool is_position_valid = to_fraction<Real>(source.lattice.get().reciprocal, position[0], fraction[0]);
        report_error(arguments.error,
                     get_atom_error(atom[0], is_position_valid, is_usable_charge(reloaded_charge[0][0])));
        store_atom(slot, fraction[0], is_usable_charge(reloaded_charge[0][0]) ? reloaded_charge[0][0] : 0);
    }
    return largest;
}

/// Which batch an atom is in varies from run to run, so the scale comes from the whole tile.
template <class Real>
__device__ __forceinline__ float load_largest_charge(const SpreadArguments<Real>& arguments, int begin, int end) {
    float largest = 0;
#pragma unroll 1
    for (int slot = begin + threadIdx.x; slot < end; slot += blockDim.x) {
        float charge[1][1];
        load_atom_values(arguments.source.charges,
                         {min(__ldcg(arguments.mesh.tiled.ids + slot), arguments.source.count - 1)}, charge);
        if (is_usable_charge(charge[0][0])) largest = fmaxf(largest, fabsf(charge[0][0]));
    }
    return largest;
}

/// Rounding each point separately would drop the window's tails, and give every molecule of a slab a small net charge.
/// So each row's prefix sum is rounded instead, and the residual charge is added to the middle point.
template <class Real, int kOrder>
__device__ __forceinline__ void spread_atom(const Tiling& tiling, const HalfWindow<Real, kOrder>& window,
                                            const TileAtom<Real>& atom, Real scale, unsigned* tile_points) {
    using F = FixedPoint<Real>;
    [[maybe_unused]] constexpr int kRowsUnrolled = get_row_unroll_factor(kOrder);
    Real x[kOrder];
    Real y[kOrder];
    Real z[kOrder];
    window.evaluate(to_real<Real>(atom.words[0]), x);
    window.evaluate(to_real<Real>(atom.words[1]), y);
    window.evaluate(to_real<Real>(atom.words[2]), z);
#pragma unroll
    for (int k = 1; k < kOrder; ++k) z[k] = k + 1 < kOrder ? z[k - 1] + z[k] : 1;
    const Real charge = atom.charge * scale;
    constexpr Real kIntegerBase = 1ULL << F::kBits;
    const Real start = charge < 0 ? kIntegerBase * Real{63} / 32 : kIntegerBase * Real{33} / 32;
    typename F::Value residual = F::round(charge) + square(kOrder) * F::bits(start);

    const int limb_stride = tiling.shared_points();
    unsigned* first = tile_points + get_first_point(atom);
    unsigned* middle = first + kOrder / 2 * (tiling.plane_stride + tiling.span[2] + 1);
#pragma unroll 1
    for (int i = 0; i < kOrder; ++i, first += tiling.plane_stride, shift_down(x)) {
        const Real plane = charge * x[0];
#pragma unroll kRowsUnrolled
        for (int j = 0; j < kOrder; ++j) {
            const Real row = plane * y[j];
            unsigned* points = first + j * tiling.span[2];
            typename F::Value before = F::bits(start);
#pragma unroll
            for (int k = 0; k < kOrder; ++k) {
                const typename F::Value after = F::bits(fma(row, z[k], start));
                F::add(points + k, limb_stride, after - before);
                before = after;
            }
            residual -= before;
        }
    }
    F::add(middle, limb_stride, residual);
}

/// Adds an out-of-tile atom directly to the global grid. A finer quantum preserves the window's tails.
template <class Real, int kOrder>
__device__ __forceinline__ void spread_out_of_tile(const SpreadArguments<Real>& arguments,
                                                   const HalfWindow<Real, kOrder>& window, const TileAtom<Real>& atom,
                                                   int exponent) {
    exponent += sizeof(Real) == sizeof(float) ? 7 : 0;
    const Real charge = atom.charge * static_cast<Real>(power_of_two(exponent));
    const OutOfTileAtom<Real, kOrder> stencil(arguments.mesh.tiling.grid, atom);
    const auto weights = stencil.evaluate(window);
    stencil.for_each_point([&](bool is_point, int index, const auto& select_weights) {
        const auto [x, y, z] = select_weights(weights);
        FixedPoint<Real>::add_to_grid(arguments.grid + std::size_t{kLimbs<Real>} * index,
                                      FixedPoint<Real>::round(charge * x * y * z), power_of_two(-exponent), is_point);
    });
}

template <class Real, int kOrder>
__global__ void __launch_bounds__(get_max_resident_threads<Real>(kOrder), 1)
    spread_tiles(const __grid_constant__ SpreadArguments<Real> arguments,
                 const __grid_constant__ HalfWindow<Real, kOrder> window) {
    constexpr bool kSingle = sizeof(Real) == sizeof(float);
    const MeshView<Real>& mesh = arguments.mesh;
    const Tiling& tiling = mesh.tiling;
    const SharedTile<unsigned, Real> shared(tiling);
    __shared__ BankScheduler::Counters counters;
    __shared__ unsigned largest_in_tile;
    // The previous call's spreading has completed, and the sort order is validated below in any case.
    int begin = load_coherent(mesh.tiled.starts + blockIdx.x);
    int end = load_coherent(mesh.tiled.starts + blockIdx.x + 1);
    const auto clear_tile = [&] {
        auto* words = reinterpret_cast<uint4*>(shared.points);
#pragma unroll 1
        for (int i = threadIdx.x; i < kLimbs<Real> * tiling.shared_points() / 4; i += blockDim.x) words[i] = {};
    };
    clear_tile();
    BankScheduler::clear(counters);
    if (threadIdx.x == 0) largest_in_tile = 0;
    const Tile tile(tiling, blockIdx.x);
    __syncthreads();
    await_previous_kernel();

    // The last warp validates the sort order while the others proceed speculatively.
    end = min(end, arguments.source.count);
    bool must_sort = warp_index() == warp_count() - 1 && needs_sort(mesh, arguments.source);
    int unflushed = 0;
    for (int first = begin;;) {
        const int count = max(0, min(tiling.batch, end - first));
        const BankScheduler scheduler(tiling, counters, shared.table, count);
        Real largest = read_batch(arguments, tile, scheduler, first, count, shared.atoms);
        if constexpr (kSingle) {
            if (first == begin && first + count < end)
                largest = fmaxf(largest, load_largest_charge(arguments, first + count, end));
            const unsigned in_warp = warp_max(__float_as_uint(largest));
            if (lane_index() == 0 && in_warp != 0) atomicMax(&largest_in_tile, in_warp);
        }
        if (__syncthreads_or(must_sort) != 0) {
            BankScheduler::clear(counters);
            if (threadIdx.x == 0) largest_in_tile = 0;
            sort_atoms(mesh, arguments.source);
            must_sort = false;
            first = begin = __ldcg(mesh.tiled.starts + blockIdx.x);
            end = __ldcg(mesh.tiled.starts + blockIdx.x + 1);
            continue;
        }
        if (count == 0) return;

        largest = kSingle ? __uint_as_float(largest_in_tile) : __longlong_as_double(mesh.tiled.state->largest_charge);
        const int exponent = get_scale_exponent(largest, arguments.peak, end - begin);
        const auto scale = static_cast<Real>(power_of_two(exponent));
        scheduler.for_each_in_tile(
            [&](int slot) { spread_atom(tiling, window, TileAtom<Real>(shared.atoms[slot]), scale, shared.points); });
        scheduler.for_each_out_of_tile(
            [&](int slot) { spread_out_of_tile(arguments, window, shared.atoms[slot], exponent); });
        if (threadIdx.x == 0 && scheduler.get_out_of_tile_count() > 0)
            atomicAdd(&mesh.tiled.state->out_of_tile_count, scheduler.get_out_of_tile_count());
#pragma unroll 1
        for (int slot = threadIdx.x; slot < count; slot += blockDim.x)
            mesh.tiled.atoms[first + slot] = shared.atoms[slot];
        __syncthreads();

        first += count;
        unflushed += count;
        const bool flush = first == end || unflushed + tiling.batch > kAtomsPerFlush;
        if (flush) {
            const double quantum = power_of_two(-exponent);
            tile.for_each_point(tiling, [&](bool is_point, int local, unsigned global) {
                const auto value = FixedPoint<Real>::read(shared.points + local, tiling.shared_points());
                FixedPoint<Real>::add_to_grid(arguments.grid + std::size_t{kLimbs<Real>} * global, value, quantum,
                                              is_point);
            });
            if (first == end) return;
            __syncthreads();
            clear_tile();
            unflushed = 0;
        }
        BankScheduler::clear(counters);
        __syncthreads();
    }
}

}  // namespace

template <class Real>
void spread(const SpreadCall& call, const MeshView<Real>& mesh, const WindowTable& window, double* charge_grid) {
    const SpreadArgs& args = call.args;
    if constexpr (sizeof(Real) == sizeof(double)) {
        launch(call.context, find_largest_charge, get_grid_stride_config(call.context, args.count, 256),
               args.atoms.charges, mesh.tiled.state);
    }
    const AtomSource source{StridedArray<const char, 3>(args.atoms.positions),
                            StridedArray<const char, 1>(args.atoms.charges), args.count, call.args.lattice};
    const SpreadArguments<Real> arguments{mesh, source, charge_grid, call.status_ref.error(),
                                          static_cast<Real>(1.04 * window.peak())};
    const LaunchConfig launch_config{mesh.tiling.tile_count(), mesh.tiling.threads,
                                     mesh.tiling.template shared_bytes<Real>()};
    dispatch_order(window.order(), [&](auto order) {
        launch(call.context, spread_tiles<Real, order>, launch_config, arguments,
               HalfWindow<Real, order>(window.polynomials<Real>().weight));
    });
}

template void spread(const SpreadCall&, const MeshView<float>&, const WindowTable&, double*);
template void spread(const SpreadCall&, const MeshView<double>&, const WindowTable&, double*);

}  // namespace ewaldine::cuda
