#include "cuda/pairs/cell_list.hpp"

#include "backend/neighbour_list.hpp"
#include "cuda/runtime/grid_queue.cuh"
#include "cuda/runtime/launch.cuh"

namespace ewaldine::cuda {

namespace {

constexpr int kCellListThreads = 256;
constexpr int kUpdatesPerThread = 2;
constexpr int kBinsPerThread = 8;
constexpr int kBinsPerChunk = kBinsPerThread * kCellListThreads;
/// Adding this rounds a double below 2^51 to an integer, whose low bits are then those of the sum.
constexpr double kRoundingOffset = 0x1.8p52;

struct ListScales {
    double shortest_vector;
    double radius;
    double extent;  ///< Bounds each Cartesian component of the separation between a task and its candidates.
    double unit;
    double inverse_unit;
};

template <class Real>
EWALDINE_HD ListScales compute_scales(const Lattice& lattice, const CellListLayout& layout, double skin) {
    const Matrix& v = lattice.vectors;
    ListScales scales{sqrt(fmin(dot(v[0], v[0]), fmin(dot(v[1], v[1]), dot(v[2], v[2]))))};
    // With two images of an atom in a list, the one that an exclusion applies to could change before the next build.
    scales.radius = fmax(layout.cutoff, fmin(layout.cutoff + skin, 0.4995 * scales.shortest_vector));
    Vector extents{};
    EWALDINE_UNROLL
    for (int a = 0; a < 3; ++a) {
        const Vector& across = lattice.reciprocal[a];
        const double cells = 1.01 + 1.0 / layout.source_bins[a] +
                             3 * layout.cutoff * (fabs(across[0]) + fabs(across[1]) + fabs(across[2]));
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) extents[c] += cells * fabs(v[a][c]);
    }
    scales.extent = fmax(extents[0], fmax(extents[1], extents[2]));
    scales.unit =
        sizeof(Real) == sizeof(float) ? ldexp(1.0, ilogb(scales.extent) - 30) : ldexp(1.0, ilogb(layout.cutoff));
    scales.inverse_unit = 1 / scales.unit;
    return scales;
}

template <class Real>
struct CellListArgs {
    CellListLayout layout;
    unsigned layout_id;
    CellListInput<Real> input;
    SortedAtoms<Real> sorted;
    ListScales host_scales;         ///< For the plan's cell.
    ReferencePosition* references;  ///< This and the next are by member.
    int2* bin_and_rank;
    int2* unordered;  ///< Each member and its bin, by bin, and in no fixed order within each.
    int* counters;    ///< Zero between sorts: one for each bin, and then for each chunk of bins.
    int* chunk_starts;
    int bin_count;  ///< Of all layers, and one more for the end.
    int atoms_per_thread;
    PackedError* error;

    [[nodiscard]] __device__ int get_atom(int member) const {
        return input.members != nullptr ? input.members[member] : member;
    }
    [[nodiscard]] __device__ ListScales get_scales() const {
        const Lattice* lattice = input.lattice.on_device;
        return lattice != nullptr ? compute_scales<Real>(*lattice, layout, input.skin) : host_scales;
    }
    [[nodiscard]] EWALDINE_HD int get_bin_chunk_count() const { return ceil_div(bin_count, kBinsPerChunk); }
    [[nodiscard]] EWALDINE_HD int get_atom_chunk_count() const {
        return ceil_div(layout.count, atoms_per_thread * kCellListThreads);
    }
};

template <class Real>
__device__ __forceinline__ std::array<Coordinate<Real>, 3> to_coordinates(const Vector& r, double inverse_unit) {
    std::array<Coordinate<Real>, 3> coordinates;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        if constexpr (sizeof(Real) == sizeof(float)) {
            coordinates[c] = __double2loint(fma(r[c], inverse_unit, kRoundingOffset));
        } else {
            coordinates[c] = r[c] * inverse_unit;
        }
    }
    return coordinates;
}

/// One thread calls this.
template <class Real>
__device__ __noinline__ void update_geometry(const CellListArgs<Real>& args) {
    ListGeometry<Real>& geometry = args.sorted.state->geometry;
    const Lattice lattice = args.input.lattice.get();
    bool is_current = geometry.layout_id == args.layout_id && geometry.skin == args.input.skin;
    for (int k = 0; k < 9; ++k) is_current &= geometry.lattice.vectors[k / 3][k % 3] == lattice.vectors[k / 3][k % 3];
    if (!is_current) {
        const double cutoff = args.layout.cutoff;
        const auto [shortest_vector, radius, extent, unit, inverse_unit] = args.get_scales();
        const double resolution = sizeof(Real) == sizeof(float) ? unit : 0x1p-50 * extent;
        const double search_radius = radius + 8 * resolution + 0x1p-30 * extent;
        geometry = {
            .lattice = lattice,
            .layout_id = args.layout_id,
            .skin = args.input.skin,
            .radius = radius,
            .unit = unit,
            .inverse_unit = inverse_unit,
            .shortest_vector = shortest_vector,
            .grid = BinGrid(lattice, search_radius, args.layout.bins),
            .unit_over_cutoff = static_cast<Real>(unit / cutoff),
            .search_radius = static_cast<float>(search_radius / unit),
            .min_distance = static_cast<float>(resolution / unit * (sizeof(Real) == sizeof(float) ? 0x1p19 : 0x1p37)),
            .images_overlap = shortest_vector < 2.001 * cutoff,
            .is_usable = count_images(lattice, cutoff) <= 2 * kMaxImages};
        for (int a = 0; a < 3; ++a) geometry.vectors[a] = to_coordinates<Real>(lattice.vectors[a], inverse_unit);
    }
    if (!geometry.is_usable) report_error(args.error, pack_error(ErrorKind::Strain));
}

/// An atom as the caller gives it.
template <class Real>
struct InputAtom {
    Vector position;
    Real value;
    unsigned flags;  ///< As in ReferencePosition.

    InputAtom() = default;
    __device__ __forceinline__ InputAtom(const CellListInput<Real>& input, int atom)
        : position(load_vector(input.positions, atom)), value(1) {
        if (input.charges.data != nullptr) value = load<Real>(input.charges, atom);
        flags = input.perturbation_mask.is_perturbed(atom) ? ReferencePosition::kPerturbed
                : value == 0                               ? ReferencePosition::kUncharged
                                                           : 0;
        if (input.types != nullptr) memcpy(&value, input.types + atom, sizeof(int));
    }

    /// Two phases of the sort must agree on the side of a cell's face that an atom is on, so no operation is left for
    /// the compiler to contract. A position that is not usable gives arbitrary fractions.
    [[nodiscard]] __device__ __forceinline__ ReferencePosition make_reference(const Lattice& lattice,
                                                                              unsigned slot) const {
        ReferencePosition reference{{}, flags | slot};
#pragma unroll
        for (int a = 0; a < 3; ++a) {
            const auto& [x, y, z] = lattice.reciprocal[a];
            const double fraction = fma(x, position[0], fma(y, position[1], z * position[2]));
            reference.fraction[a] = __double2uint_rz((fraction - floor(fraction)) * 0x1p32);
        }
        return reference;
    }

    /// Stores the image that is nearest to `reference`, and returns its squared distance from that.
    __device__ __forceinline__ double store_nearest_image(const Lattice& lattice, double inverse_unit,
                                                          const ReferencePosition& reference,
                                                          SortedAtom<Real>* atoms) const {
        Vector offset = lattice.fractional(position);
        Vector wraps;
#pragma unroll
        for (int a = 0; a < 3; ++a) {
            offset[a] -= __hiloint2double(0x41300000, static_cast<int>(reference.fraction[a])) - 0x1p20;
            wraps[a] = (offset[a] + kRoundingOffset) - kRoundingOffset;
        }
        atoms[reference.get_slot()] = {to_coordinates<Real>(minus(position, lattice.cartesian(wraps)), inverse_unit),
                                       value};
        const Vector displacement = lattice.cartesian(minus(offset, wraps));
        return dot(displacement, displacement);
    }
};

/// What a block of update_atoms reads of the cell.
struct UpdateLimits {
    Lattice lattice;
    double inverse_unit;
    double max_displacement;  ///< Not positive if the atoms must be sorted anyway.
};

template <class Real>
__device__ __noinline__ void compute_limits(const CellListArgs<Real>& args, UpdateLimits& limits) {
    const ListState<Real>& state = *args.sorted.state;
    const double cutoff = args.layout.cutoff;
    const ListScales scales = args.get_scales();
    limits.lattice = args.input.lattice.get_reference();
    limits.inverse_unit = scales.inverse_unit;
    // A task whose list overflowed searches the old bins with the current radius.
    const double displacement =
        fmin(get_max_displacement(state.build_vectors, state.build_radius, limits.lattice.vectors, cutoff),
             (scales.radius - cutoff) / 2);
    limits.max_displacement = state.layout_id == args.layout_id ? displacement - 0x1p-30 * scales.extent : 0;
}

/// Copies an atom to its slot. Returns whether it needs a new sort.
template <class Real>
__device__ __forceinline__ bool update_atom(const CellListArgs<Real>& args, const UpdateLimits& limits,
                                            const InputAtom<Real>& atom, const ReferencePosition& reference) {
    if (!(limits.max_displacement > 0) || !is_usable_position(limits.lattice.fractional(atom.position))) return true;
    // An atom that has lost its charge may remain a source.
    const unsigned compared_flags =
        ReferencePosition::kPerturbed | (reference.slot_and_flags & ReferencePosition::kUncharged);
    if (((reference.slot_and_flags ^ atom.flags) & compared_flags) != 0) return true;
    if ((reference.slot_and_flags & ReferencePosition::kUnsorted) != 0)
        return args.layout.layer_count == 2 || (atom.flags & ReferencePosition::kUncharged) == 0;
    return atom.store_nearest_image(limits.lattice, limits.inverse_unit, reference, args.sorted.atoms) >
           square(limits.max_displacement);
}

/// The first block updates the geometry, and the others the atoms. A block's last warp computes its limits meanwhile.
template <class Real>
__global__ void __launch_bounds__(kCellListThreads + kWarp, 4)
    update_atoms(const __grid_constant__ CellListArgs<Real> args) {
    auto& limits = *reinterpret_cast<UpdateLimits*>(shared_memory());
    await_previous_kernel();
    ListState<Real>& state = *args.sorted.state;
    if (blockIdx.x == 0) {
        if (threadIdx.x == 0) update_geometry(args);
        if (threadIdx.x == kWarp) state.chunks_claimed = state.chunks_done = {};
        return;
    }
    if (threadIdx.x == kCellListThreads) compute_limits(args, limits);
    const int first = static_cast<int>((blockIdx.x - 1) * kUpdatesPerThread * kCellListThreads + threadIdx.x);
    const int end = threadIdx.x < kCellListThreads ? args.layout.count : 0;
    std::array<InputAtom<Real>, kUpdatesPerThread> atoms;
    std::array<ReferencePosition, kUpdatesPerThread> references;
#pragma unroll
    for (int k = 0; k < kUpdatesPerThread; ++k) {
        const int member = first + k * kCellListThreads;
        if (member >= end) continue;
        references[k] = args.references[member];
        atoms[k] = {args.input, args.get_atom(member)};
    }
    __syncthreads();
    bool needs_build = false;
#pragma unroll
    for (int k = 0; k < kUpdatesPerThread; ++k)
        needs_build |= first + k * kCellListThreads < end && update_atom(args, limits, atoms[k], references[k]);
    if (__any_sync(kAllLanes, needs_build) && lane_index() == 0) state.needs_build = 1;
}

/// The phases of a counting sort, each on one chunk. An array that an earlier phase has read is read again past the
/// first-level cache.
template <class Real>
struct SortPhases {
    const CellListArgs<Real>& args;
    const Lattice& lattice;

    __device__ __forceinline__ void count_atoms(int chunk) const {
        const Int3& bins = args.layout.bins;
        for_each_member(chunk, [&](int member) {
            const int index = args.get_atom(member);
            const InputAtom<Real> atom(args.input, index);
            const bool is_usable = is_usable_position(lattice.fractional(atom.position));
            if (!is_usable) report_error(args.error, pack_error(args.input.position_error, index));
            const ReferencePosition reference = atom.make_reference(lattice, ReferencePosition::kUnsorted);
            int bin = (atom.flags & ReferencePosition::kUncharged) != 0 ? 1 : 0;
            const bool is_sorted = is_usable && bin < args.layout.layer_count;
#pragma unroll
            for (int a = 0; a < 3; ++a)
                bin = bin * bins[a] + static_cast<int>(__umulhi(reference.fraction[a], bins[a]));
            if (!is_sorted) args.references[member] = reference;
            args.bin_and_rank[member] = {bin, is_sorted ? atomicAdd(args.counters + bin, 1) : -1};
        });
        for_each_in_share(chunk, args.sorted.task_count, [&](int task) { args.sorted.tasks[task] = {0, 0, 0, -1}; });
    }

    /// Turns a chunk's counters into its own prefix sum.
    __device__ __forceinline__ void scan_bins(int chunk) const {
        auto* quads = reinterpret_cast<int4*>(args.counters + chunk * kBinsPerChunk + threadIdx.x * kBinsPerThread);
        const int4 loaded[2] = {__ldcg(quads), __ldcg(quads + 1)};
        int counts[kBinsPerThread];
        memcpy(counts, loaded, sizeof counts);
        int sum = 0;
#pragma unroll
        for (const int count : counts) sum += count;
        sum = block_exclusive_sum(sum);
#pragma unroll
        for (int& count : counts) sum += std::exchange(count, sum);
        quads[0] = {counts[0], counts[1], counts[2], counts[3]};
        quads[1] = {counts[4], counts[5], counts[6], counts[7]};
        if (threadIdx.x == kCellListThreads - 1) get_chunk_counters()[chunk] = sum;
    }

    __device__ __forceinline__ void scatter_members(int chunk) const {
        const auto get_start = [&](int bin) {
            return args.chunk_starts[bin / kBinsPerChunk] + __ldcg(args.counters + bin);
        };
        for_each_member(chunk, [&](int member) {
            const auto [bin, rank] = __ldcg(args.bin_and_rank + member);
            if (rank >= 0) args.unordered[get_start(bin) + rank] = {member, bin};
        });
        for_each_in_share(chunk, args.bin_count, [&](int bin) { args.sorted.bin_starts[bin] = get_start(bin); });
    }

    /// Atomics filled each bin in no fixed order. Ranking its few atoms by index makes the sums deterministic.
    __device__ __forceinline__ void assign_slots(int chunk) const {
        const SortedAtoms<Real>& sorted = args.sorted;
        const double inverse_unit = sorted.state->geometry.inverse_unit;
        const int sorted_count = sorted.bin_starts[args.bin_count - 1];
        for_each_member(chunk, [&](int position) {
            if (position >= sorted_count) return;
            const auto [member, bin] = args.unordered[position];
            const int index = args.get_atom(member);
            const int column = bin / args.layout.bins[2];
            const int column_start = sorted.bin_starts[column * args.layout.bins[2]];
            const int column_end = sorted.bin_starts[(column + 1) * args.layout.bins[2]];
            int slot = sorted.bin_starts[bin];
            const int bin_end = sorted.bin_starts[bin + 1];
            const InputAtom<Real> atom(args.input, index);
#pragma unroll 1
            for (int k = slot; k < bin_end; ++k) slot += args.unordered[k].x < member ? 1 : 0;

            const ReferencePosition reference = atom.make_reference(lattice, slot);
            args.references[member] = reference;
            atom.store_nearest_image(lattice, inverse_unit, reference, sorted.atoms);
            sorted.ids[slot] = index;
            if (sorted.factors != nullptr) sorted.factors[slot] = args.input.factors[index];
            // Each column wastes at most one header, which saves a scan.
            const int size = args.layout.task_size;
            if ((slot - column_start) % size == 0)
                sorted.tasks[slot / size + column] = {slot, min(size, column_end - slot), 0, -1};
        });
        for_each_in_share(chunk, args.get_bin_chunk_count() * kBinsPerChunk, [&](int bin) { args.counters[bin] = 0; });
    }

    [[nodiscard]] __device__ int* get_chunk_counters() const {
        return args.counters + args.get_bin_chunk_count() * kBinsPerChunk;
    }

private:
    template <class Visit>
    __device__ __forceinline__ void for_each_member(int chunk, const Visit& visit) const {
        const int size = args.atoms_per_thread * kCellListThreads;
        const int end = min(args.layout.count, (chunk + 1) * size);
        for (int member = chunk * size + static_cast<int>(threadIdx.x); member < end; member += kCellListThreads)
            visit(member);
    }

    /// Divides `count` other items among the chunks of atoms.
    template <class Visit>
    __device__ __forceinline__ void for_each_in_share(int chunk, int count, const Visit& visit) const {
        const int size = ceil_div(count, args.get_atom_chunk_count());
        const int end = min(count, (chunk + 1) * size);
#pragma unroll 4
        for (int index = chunk * size + static_cast<int>(threadIdx.x); index < end; index += kCellListThreads)
            visit(index);
    }
};

template <class Real>
__global__ void __launch_bounds__(kCellListThreads, 5) sort_if_needed(const __grid_constant__ CellListArgs<Real> args) {
    await_previous_kernel();
    ListState<Real>& state = *args.sorted.state;
    const unsigned needs_build = state.needs_build;
    if (thread_index() == 0) state.is_new_sort = needs_build;
    if (needs_build == 0) return;
    const SortPhases<Real> phases{args, state.geometry.lattice};
    const auto run_phase = [&](int phase, int chunk_count, const auto& work, const auto& finalize) {
        for_each_chunk_grid_wide(chunk_count, state.chunks_claimed[phase], state.chunks_done[phase], work, finalize);
    };
    const int atom_chunks = args.get_atom_chunk_count();
    const int bin_chunks = args.get_bin_chunk_count();
    run_phase(0, atom_chunks, [&](int chunk) { phases.count_atoms(chunk); }, [] {});
    run_phase(
        1, bin_chunks, [&](int chunk) { phases.scan_bins(chunk); },
        [&] { scan_counters<1>(bin_chunks, phases.get_chunk_counters(), args.chunk_starts); });
    run_phase(2, atom_chunks, [&](int chunk) { phases.scatter_members(chunk); }, [] {});
    // The end of the kernel is the last barrier.
    for (int chunk = static_cast<int>(blockIdx.x); chunk < atom_chunks; chunk += static_cast<int>(gridDim.x))
        phases.assign_slots(chunk);
    if (thread_index() != 0) return;
    state.layout_id = args.layout_id;
    state.build_vectors = state.geometry.lattice.vectors;
    state.build_radius = state.geometry.radius;
    state.statistics = {state.statistics.build_count + 1, 0, 0};
}

}  // namespace

template <class Real>
SortedAtoms<Real> CellList<Real>::update(const Context& context, const CellListLayout& layout,
                                         const CellListInput<Real>& input, PackedError* error) {
    if (layout != layout_) invalidate();
    layout_ = layout;
    const int layer_bins = layout.bins[0] * layout.bins[1] * layout.bins[2];
    const int max_blocks = 5 * context.multiprocessors;
    CellListArgs<Real> args{.layout = layout,
                            .layout_id = layout_id_,
                            .input = input,
                            .sorted = {.positions = input.positions,
                                       .state = state_.reserve_zeroed(context, 1),
                                       .task_count = count_tasks(layout),
                                       .segment_count = ceil_div(layout.count, kSegmentSlots)},
                            .host_scales = compute_scales<Real>(input.lattice.given, layout, input.skin),
                            .bin_count = layout.layer_count * layer_bins + 1,
                            .atoms_per_thread = std::min(ceil_div(layout.count, max_blocks * kCellListThreads), 8),
                            .error = error};
    args.counters = counters_.reserve_zeroed(context, args.get_bin_chunk_count() * (kBinsPerChunk + std::size_t{1}));

    // The arrays share one allocation, since each takes time in a single call.
    const auto lay_out_arrays = [&](std::byte* base) {
        std::size_t bytes = 0;
        const auto append = [&]<class T>(T*& array, std::size_t count) {
            array = base != nullptr && count > 0 ? reinterpret_cast<T*>(base + bytes) : nullptr;
            bytes += round_up<std::size_t>(count * sizeof(T), 256);
        };
        append(args.sorted.atoms, layout.count);
        append(args.sorted.ids, layout.count);
        append(args.sorted.factors, input.factors != nullptr ? layout.count : 0);
        append(args.sorted.bin_starts, args.bin_count);
        append(args.sorted.tasks, args.sorted.task_count);
        append(args.references, layout.count);
        append(args.bin_and_rank, layout.count);
        append(args.unordered, layout.count);
        append(args.chunk_starts, args.get_bin_chunk_count() + 1);
        return bytes;
    };
    lay_out_arrays(arrays_.reserve(context, lay_out_arrays(nullptr)));
    args.sorted.uncharged_start = args.sorted.bin_starts + layer_bins;

    const int update_blocks = 1 + ceil_div(layout.count, kUpdatesPerThread * kCellListThreads);
    launch(context, update_atoms<Real>, {update_blocks, kCellListThreads + kWarp, sizeof(UpdateLimits)}, args);
    launch(context, sort_if_needed<Real>, {std::min(args.get_atom_chunk_count(), max_blocks), kCellListThreads}, args);
    return args.sorted;
}

template <class Real>
void CellList<Real>::invalidate_on_device(const Context& context) {
    if (state_.data() == nullptr) return;
    check(cudaMemsetAsync(&state_.data()->layout_id, 0, sizeof(unsigned), context.stream),
          "resetting a neighbour list");
}

template <class Real>
ListStatistics CellList<Real>::download_statistics(const Context& context) const {
    ListStatistics statistics{};
    if (state_.data() != nullptr)
        copy_and_wait(&statistics, &state_.data()->statistics, sizeof statistics, context.stream);
    return statistics;
}

template class CellList<float>;
template class CellList<double>;

}  // namespace ewaldine::cuda
