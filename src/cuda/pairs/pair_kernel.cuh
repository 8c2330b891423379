// Sums an interaction over neighbour lists, and builds those that are not kept. Lengths are in units of the cutoff.
//
// An Interaction has:
// - Site, load_site(value, load_factors) and load_target_site: what it needs of a source and of a target;
// - compute<kOutputs>(targets, source, r2, terms): one source's terms at a cluster's atoms;
// - compute_precisely(target, source, r2): one term in double precision, with any error;
// - write(atom, value, sum, total), and get_coincidence_distance().
#pragma once

#include "cuda/pairs/neighbour_list.hpp"
#include "cuda/pairs/neighbour_search.cuh"
#include "cuda/runtime/grid_sum.cuh"

namespace ewaldine::cuda {

template <class T>
using PerTarget = std::array<T, kClusterSize>;

/// An atom as Interaction::compute_precisely gets it. A probe's index is negative.
template <class Site>
struct IndexedSite {
    Site site;
    int index;
};

template <class Real, class Interaction>
struct PairKernelArgs {
    ListView<Real> list;
    Interaction interaction;
    GridSum<EnergySum> sum;
};

__device__ __forceinline__ float compute_rsqrt(float x) {
    float result;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}
__device__ __forceinline__ double compute_rsqrt(double x) { return rsqrt(x); }

/// The compiler would turn a mask into a shift and a mask, which takes three instructions in place of one.
__device__ __forceinline__ bool is_bit_clear(unsigned bits, int bit) {
    unsigned masked;
    asm("and.b32 %0, %1, %2;" : "=r"(masked) : "r"(bits), "r"(1U << bit));
    return masked == 0;
}

template <PairOutputs kOutputs, class T>
__device__ __forceinline__ void add_term(PairSum<T>& sum, const std::array<T, 3>& r, const BareTerm<T>& term) {
#pragma unroll
    for (int c = 0; c < 3; ++c) sum.field[c] += term.force * r[c];
    if constexpr (kOutputs != PairOutputs::Field) sum.potential += term.potential;
    if constexpr (kOutputs == PairOutputs::Virial) add_outer(sum.virial, term.force, r[0], r[1], r[2]);
}

/// A PairSum's components are the field, the potential and the virial, of which the outputs need this many.
template <PairOutputs kOutputs>
inline constexpr int kSumComponents = kOutputs == PairOutputs::Field       ? 3
                                      : kOutputs == PairOutputs::Potential ? 4
                                                                           : 10;

template <class T>
__device__ __forceinline__ T& get_component(PairSum<T>& sum, int c) {
    return c < 3 ? sum.field[c] : c == 3 ? sum.potential : sum.virial[c - 4];
}

/// The index in its task of the group's target `k`.
__device__ __forceinline__ int get_target_index(int k) { return group_index() * kClusterSize + k; }

template <class Real, class Interaction>
__device__ __forceinline__ auto load_target(const PairKernelArgs<Real, Interaction>& args, int index) {
    const TaskWorkspace<Real>& workspace = get_workspace<Real>();
    return args.interaction.load_target_site(workspace.targets[index].value, [&] {
        return args.list.targets.factors[workspace.header.first_slot + min(index, workspace.header.count - 1)];
    });
}

/// Adds the rows' terms to the workspace's totals. It adds nothing, and returns false, if a pair is closer than the
/// minimum distance. `rows` is the lane's first entry.
template <PairOutputs kOutputs, class Real, class Interaction>
__device__ __forceinline__ bool sum_rows(const PairKernelArgs<Real, Interaction>& args, const ListEntry* rows,
                                         int row_count, int first_slot) {
    TaskWorkspace<Real>& workspace = get_workspace<Real>();
    rows = pin_global(rows);
    const SortedAtom<Real>* sources = pin_global(args.list.sources.atoms + first_slot);
    const SortedAtom<Real>* shifts = pin_shared(+workspace.shifts);
    const Real scale = args.list.sources.state->geometry.unit_over_cutoff;
    // Even and odd rows have their own registers, so each load has the time of two rows to arrive.
    std::array<ListEntry, 2> entries;
    std::array<ListEntry, 2> next_entries;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        entries[half] = __ldcs(rows + min(half, row_count - 1) * kGroupLanes);
        next_entries[half] = __ldcs(rows + min(half + 2, row_count - 1) * kGroupLanes);
    }
    PerTarget<std::array<Real, 3>> positions;
    PerTarget<typename Interaction::Site> targets;
#pragma unroll
    for (int k = 0; k < kClusterSize; ++k) {
        const RelativeAtom<Real> target = workspace.targets[get_target_index(k)];
#pragma unroll
        for (int c = 0; c < 3; ++c) positions[k][c] = target.position[c] * scale;
        targets[k] = load_target(args, get_target_index(k));
    }
    std::array atoms{load_by_entry(sources, entries[0]), load_by_entry(sources, entries[1])};
    PerTarget<PairSum<Real>> sums{};
    Real min_distance2 = 1;
    int remaining = row_count;
    const auto sum_row = [&](int half) {
        const RelativeAtom<Real> source = shift_source(atoms[half], shifts, entries[half]);
        const auto site = args.interaction.load_site(
            source.value, [&] { return load_by_entry(args.list.sources.factors + first_slot, entries[half]); });
        const ListEntry excluded = std::exchange(entries[half], next_entries[half]);
        atoms[half] = load_by_entry(sources, entries[half]);
        if (remaining > 4 + half) next_entries[half] = __ldcs(rows + (4 + half) * kGroupLanes);

        PerTarget<std::array<Real, 3>> r;
        PerTarget<Real> r2;
#pragma unroll
        for (int k = 0; k < kClusterSize; ++k) {
#pragma unroll
            for (int c = 0; c < 3; ++c) r[k][c] = fma(-scale, source.position[c], positions[k][c]);
            r2[k] = r[k][0] * r[k][0] + r[k][1] * r[k][1] + r[k][2] * r[k][2];
        }
        PerTarget<BareTerm<Real>> terms;
        args.interaction.template compute<kOutputs>(targets, site, r2, terms);
#pragma unroll
        for (int k = 0; k < kClusterSize; ++k) {
            if ((r2[k] < 1) & is_bit_clear(excluded, k)) {
                add_term<kOutputs>(sums[k], r[k], terms[k]);
                min_distance2 = fmin(min_distance2, r2[k]);
            }
        }
    };
#pragma unroll 1
    for (; remaining > 0; remaining -= 2, rows += 2 * kGroupLanes) {
        sum_row(0);
        if (remaining == 1) break;
        sum_row(1);
    }
    if (__any_sync(kAllLanes, min_distance2 < square(workspace.min_distance))) return false;

    // Each exchange halves the targets that a lane holds, until lanes k and k + 4 hold target k.
    const bool is_odd = (lane_index() & 1) != 0;
    const bool is_upper = (lane_index() & 2) != 0;
    const auto exchange_half = [](Real lower, Real upper, bool keeps_upper, int distance) {
        return (keeps_upper ? upper : lower) + __shfl_xor_sync(kAllLanes, keeps_upper ? lower : upper, distance);
    };
    PairSum<double>& total = workspace.totals[get_target_index(group_lane() % kClusterSize)];
#pragma unroll
    for (int c = 0; c < kSumComponents<kOutputs>; ++c) {
        Real sum =
            exchange_half(exchange_half(get_component(sums[0], c), get_component(sums[1], c), is_odd, 1),
                          exchange_half(get_component(sums[2], c), get_component(sums[3], c), is_odd, 1), is_upper, 2);
        sum += __shfl_xor_sync(kAllLanes, sum, kClusterSize);
        if (group_lane() < kClusterSize) get_component(total, c) += sum;
    }
    return true;
}

/// As sum_rows, in double precision. Pairs that are near the minimum distance take their separation from the caller's
/// positions.
template <class Real, class Interaction>
__device__ __noinline__ void sum_rows_precisely(const PairKernelArgs<Real, Interaction>& args, const ListEntry* rows,
                                                int row_count, int first_slot) {
    const ListView<Real>& list = args.list;
    const ListGeometry<Real>& geometry = list.sources.state->geometry;
    TaskWorkspace<Real>& workspace = get_workspace<Real>();
    const double inverse_cutoff = 1 / args.interaction.cutoff;
#pragma unroll 1
    for (int k = 0; k < kClusterSize; ++k) {
        const int id = workspace.ids[get_target_index(k)];
        const IndexedSite<typename Interaction::Site> target{load_target(args, get_target_index(k)),
                                                             list.has_probes() ? -1 : id};
        PairSum<double> sum;
#pragma unroll 1
        for (int row = 0; row < row_count; ++row) {
            const ListEntry entry = __ldcs(rows + row * kGroupLanes);
            if ((entry >> k & 1) != 0 || get_target_index(k) >= workspace.header.count) continue;
            const int slot = first_slot + get_entry_slot(entry);
            const RelativeAtom<Real> source = shift_source(list.sources.atoms[slot], workspace.shifts, entry);
            const int source_id = list.sources.ids[slot];
            Vector r = get_coarse_separation(workspace.targets[get_target_index(k)], source, geometry.unit);
            if (dot(r, r) < square(2 * workspace.min_distance * args.interaction.cutoff)) {
                const Vector unwrapped =
                    minus(load_vector(list.targets.positions, id), load_vector(list.sources.positions, source_id));
                const Vector wraps = geometry.lattice.fractional(minus(unwrapped, r));
                r = minus(unwrapped, geometry.lattice.cartesian({rint(wraps[0]), rint(wraps[1]), rint(wraps[2])}));
            }
            r = scaled(r, inverse_cutoff);
            if (dot(r, r) >= 1) continue;
            const auto site = args.interaction.load_site(source.value, [&] { return list.sources.factors[slot]; });
            add_term<PairOutputs::Virial>(sum, r,
                                          args.interaction.compute_precisely(target, {site, source_id}, dot(r, r)));
        }
#pragma unroll
        for (int c = 0; c < kSumComponents<PairOutputs::Virial>; ++c) {
            const double component = warp_sum<kGroupLanes>(get_component(sum, c));
            if (group_lane() == k) get_component(workspace.totals[get_target_index(k)], c) += component;
        }
    }
}

/// Stores a task in the workspace, with the shifts of its lists if those are kept.
template <class Real>
__device__ __forceinline__ void load_task(const ListView<Real>& list, const TaskHeader& header,
                                          Real coincidence_distance) {
    const ListGeometry<Real>& geometry = list.sources.state->geometry;
    TaskWorkspace<Real>& workspace = get_workspace<Real>();
    const int slot = header.first_slot + min(lane_index() % kTaskAtoms, header.count - 1);
    const SortedAtom<Real> origin = load_read_only(list.targets.atoms + header.first_slot + header.count / 2);
    const SortedAtom<Real> atom = load_read_only(list.targets.atoms + slot);
    const int id = __ldg(list.targets.ids + slot);
    RelativeAtom<Real> target{{}, atom.value};
    float size = 0;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        target.position[c] = from_coordinate<Real>(atom.position[c] - origin.position[c]);
        size = fmaxf(size, fabsf(static_cast<float>(target.position[c])));
    }
    // Below the minimum distance, the rounding of the relative positions would exceed 32 units in the last
    // place of a separation.
    const Real min_distance = __uint_as_float(warp_max(__float_as_uint(size))) / 32 + geometry.min_distance;
    if (lane_index() < kTaskAtoms) {
        workspace.targets[lane_index()] = target;
        workspace.ids[lane_index()] = id;
    }
    if (lane_index() == 0) {
        workspace.header = header;
        workspace.origin = origin;
        workspace.min_distance = fmax(min_distance * geometry.unit_over_cutoff, 2 * coincidence_distance);
    }
    const auto [x, y, z] = decode_image(header.window_code);
    set_window(geometry, origin, {-x, -y, -z});
}

/// Keeps the lists that a task has just built in one window, or records that they overflowed. One lane calls this.
template <class Real>
__device__ __forceinline__ void keep_lists(const ListView<Real>& list, int task, const SearchResult& last_part,
                                           int earlier_row_count) {
    ListState<Real>& state = *list.targets.state;
    // A list from a later call would not suit the sort's reference positions.
    if (!list.is_kept || state.is_new_sort == 0) return;
    if (earlier_row_count == 0) {
        list.targets.tasks[task].window_code = last_part.window_code;
        list.targets.tasks[task].row_count = last_part.row_count;
    } else {
        atomicAdd(&state.statistics.overflow_count, 1);
        atomicMax(&state.statistics.max_row_count, earlier_row_count + last_part.row_count);
    }
}

/// `total` is this lane's.
template <PairOutputs kOutputs, class Real, class Interaction>
__device__ __forceinline__ void run_task(const PairKernelArgs<Real, Interaction>& args, int task, EnergySum& total) {
    const ListView<Real>& list = args.list;
    TaskWorkspace<Real>& workspace = get_workspace<Real>();
    const TaskHeader header = list.targets.tasks[task];
    if (__any_sync(kAllLanes, header.count == 0 || header.first_slot >= args.interaction.get_target_end(list))) return;
    ListEntry* entries = list.entries + std::size_t{kTaskClusters} * list.capacity *
                                            (list.is_kept ? task : make_uniform(thread_index() / kWarp));
    const auto get_rows = [&] { return entries + group_index() * list.capacity + group_lane(); };
    SearchResult search{.row_count = make_uniform(header.row_count)};
    constexpr int kLineEntries = 128 / sizeof(ListEntry);
#pragma unroll 1
    for (int index = group_lane() * kLineEntries; index < search.row_count * kGroupLanes;
         index += kGroupLanes * kLineEntries)
        prefetch_to_l2(get_rows() + index);
    const int lane_target = get_target_index(group_lane() % kClusterSize);
#pragma unroll
    for (int c = 0; c < kSumComponents<kOutputs> && group_lane() < kClusterSize; ++c)
        get_component(workspace.totals[lane_target], c) = 0;
    load_task(list, header, args.interaction.get_coincidence_distance());

    int earlier_row_count = 0;
    for (const bool is_built = search.row_count >= 0;; earlier_row_count += search.row_count) {
        const int segment = search.next.segment;
        if (!is_built) {
            search = NeighbourSearch<Real>(list, entries, segment).run(search.next);
            if (!search.has_more && search.window_code >= 0 && lane_index() == 0)
                keep_lists(list, task, search, earlier_row_count);
        }
        if (search.row_count > 0 && !sum_rows<kOutputs>(args, get_rows(), search.row_count, segment * kSegmentSlots))
            sum_rows_precisely(args, get_rows(), search.row_count, segment * kSegmentSlots);
        __syncwarp();
        if (!__any_sync(kAllLanes, search.has_more)) break;
    }

    if (group_lane() < kClusterSize && lane_target < workspace.header.count) {
        PairSum<double> sum;
#pragma unroll
        for (int c = 0; c < kSumComponents<kOutputs>; ++c)
            get_component(sum, c) = get_component(workspace.totals[lane_target], c);
        args.interaction.write(workspace.ids[lane_target], workspace.targets[lane_target].value, sum, total);
    }
    __syncwarp();
}

/// The blocks on one multiprocessor that leave each kernel the registers for its inner loop.
template <class Real>
EWALDINE_HD constexpr int get_resident_blocks(PairOutputs outputs) {
    if (sizeof(Real) == sizeof(double)) return (outputs == PairOutputs::Virial ? 8 : 12) / kPairWarps;
    return (outputs == PairOutputs::Field ? kMaxResidentPairWarps : 16) / kPairWarps;
}

template <PairOutputs kOutputs, class Real, class Interaction>
__global__ void __launch_bounds__(kPairWarps* kWarp, get_resident_blocks<Real>(kOutputs))
    sum_pairs(const __grid_constant__ PairKernelArgs<Real, Interaction> args) {
    await_previous_kernel();
    const SortedAtoms<Real>& targets = args.list.targets;
    if (thread_index() == 0) targets.state->needs_build = 0;
    const int task_count = make_uniform(args.list.sources.state->geometry.is_usable ? targets.task_count : 0);
    // Only the lanes that write a cluster's atoms add to their totals.
    auto* totals = reinterpret_cast<EnergySum*>(shared_memory() + kPairWarps * sizeof(TaskWorkspace<Real>));
    const bool has_total = kOutputs != PairOutputs::Field && group_lane() < kClusterSize;
    EnergySum& total = totals[has_total ? threadIdx.x / kGroupLanes * kClusterSize + group_lane() : 0];
    if (has_total) total = {};
#pragma unroll 1
    for (int task = make_uniform(thread_index() / kWarp); task < task_count; task += thread_count() / kWarp) {
        EnergySum task_sum;
        run_task<kOutputs>(args, task, task_sum);
        if (has_total) total += task_sum;
    }
    if (kOutputs != PairOutputs::Field && args.sum.total != nullptr)
        reduce_grid(args.sum, has_total ? total : EnergySum{});
}

/// `sum`, which may be null, is a device address.
template <class Real, class Interaction>
void launch_pair_kernel(const Context& context, const ListView<Real>& list, const Interaction& interaction,
                        PairOutputs outputs, GridSumBuffers<EnergySum>& sum_buffers, EnergySum* sum) {
    const int task_blocks = ceil_div(list.targets.task_count, kPairWarps);
    // Few blocks share few temporary lists, and leave few partial sums.
    const int max_blocks = get_resident_blocks<Real>(outputs) * context.multiprocessors * (list.is_kept ? 4 : 1);
    const int blocks = list.is_kept && sum == nullptr ? task_blocks : std::min(task_blocks, max_blocks);
    const PairKernelArgs<Real, Interaction> args{list, interaction, sum_buffers.prepare(context, sum, blocks)};
    with_pair_outputs(outputs, [&](auto constant) {
        launch(context, sum_pairs<constant, Real, Interaction>,
               {blocks, kPairWarps * kWarp,
                kPairWarps * (sizeof(TaskWorkspace<Real>) +
                              (constant == PairOutputs::Field ? 0 : kTaskAtoms * sizeof(EnergySum)))},
               args);
    });
}

}  // namespace ewaldine::cuda
