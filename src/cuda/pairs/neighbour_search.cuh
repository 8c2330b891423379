// Fills a task's lists from the cell list. It stops where a list is full or the window of images changes, and can
// resume there, so any number of neighbours takes a fixed amount of memory.
#pragma once

#include <climits>

#include "cuda/pairs/task_workspace.cuh"

namespace ewaldine::cuda {

/// Where a search resumes. It is equal in all lanes of the warp.
struct SearchCursor {
    int segment = 0;
    int window = 0;
    int first_run = 0;
    int candidate = 0;
};

struct SearchResult {
    SearchCursor next;
    int row_count;
    bool has_more;
    int window_code;  ///< As in TaskHeader, or negative if the task has several windows.
};

/// The part of the cell list that a task searches in one window of images.
struct SearchRegion {
    __device__ __forceinline__ SearchRegion(const BinGrid& grid, const BinExtent& task_extent, int window)
        : extent(task_extent) {
#pragma unroll
        for (int a = 0; a < 3; ++a) {
            const int size = a == 2 ? kWindowImages / 4 : 2;
            const BinRange range = grid.get_axis_range(extent, a);
            const int last_image = grid.get_image(range.end - 1, a);
            first_image[a] = grid.get_image(range.begin, a);
            const int count = (last_image - first_image[a]) / size + 1;
            window_count *= count;
            if (window > 0) {
                first_image[a] += window % count * size;
                window /= count;
            }
            const int first = max(range.begin, first_image[a] * grid.bins[a]);
            if (a < 2) first_column[a] = first;
            shape[a] = a < 2 ? min(range.end, (first_image[a] + size) * grid.bins[a]) - first
                             : min(last_image + 1 - first_image[a], size);
        }
    }

    [[nodiscard]] __device__ __forceinline__ int get_run_count() const { return shape[0] * shape[1] * shape[2]; }

    BinExtent extent;
    Int3 first_image;
    std::array<int, 2> first_column;
    Int3 shape;  ///< The columns along two axes, and the images along the third. Each combination is a run.
    int window_count = 1;
};

/// One warp runs it. Each lane tests a candidate against all the task's atoms.
template <class Real>
class NeighbourSearch {
public:
    __device__ __forceinline__ NeighbourSearch(const ListView<Real>& list, ListEntry* entries, int segment)
        : list_(list),
          geometry_(list.sources.state->geometry),
          workspace_(*pin_shared(&get_workspace<Real>())),
          entries_(pin_global(entries)),
          first_slot_(segment * kSegmentSlots),
          sources_(pin_global(list.sources.atoms + first_slot_)) {}

    /// The workspace must hold the task's targets. Afterwards it holds the shifts for the entries.
    __device__ __forceinline__ SearchResult run(SearchCursor cursor) {
        prepare_tests();
        const SearchRegion region(geometry_.grid, measure_extent(), cursor.window);
        set_window(geometry_, workspace_.origin, region.first_image);
#pragma unroll
        for (int cluster = 0; cluster < kTaskClusters; ++cluster) ends_[cluster] = cluster * list_.capacity;

        bool is_full = false;
        for (const int run_count = make_uniform(region.get_run_count()); cursor.first_run < run_count && !is_full;) {
            const int candidate_count = collect_runs(region, cursor.first_run);
            is_full = test_candidates(candidate_count, cursor.first_run + kRunsPerBatch >= run_count, cursor.candidate);
            if (!is_full) cursor = {cursor.segment, cursor.window, cursor.first_run + kRunsPerBatch, 0};
        }
        if (!is_full) {
            cursor = cursor.window + 1 < make_uniform(region.window_count)
                         ? SearchCursor{cursor.segment, cursor.window + 1}
                         : SearchCursor{cursor.segment + 1};
        }
        const Int3& image = region.first_image;
        return {cursor, pad_lists(), cursor.segment < list_.sources.segment_count,
                region.window_count == 1 ? encode_image({-image[0], -image[1], -image[2]}) : -1};
    }

private:
    /// A source's squared distance from the origin, and what each cluster's nearest atom adds to that.
    struct Distances {
        float from_origin;
        std::array<float, kTaskClusters> by_cluster;
    };

    /// Fills the workspace's tests, and sets their radii.
    __device__ __forceinline__ void prepare_tests() {
        const int index = lane_index() % kTaskAtoms;
        const RelativeAtom<Real> target = workspace_.targets[index];
        DistanceTest test{};
#pragma unroll
        for (int c = 0; c < 3; ++c) {
            test.slope[c] = -2 * static_cast<float>(target.position[c]);
            test.offset += square(static_cast<float>(target.position[c]));
        }
        // Expanding the square gives a rounding error that grows with the task's size.
        const float slack =
            4e-6F * (__uint_as_float(warp_max(__float_as_uint(test.offset))) + square(geometry_.search_radius));
        radius2_ = square(geometry_.search_radius) + slack;
        near_radius2_ =
            list_.has_probes()
                ? -INFINITY
                : fminf(1.01F * find_farthest_partner() + 2 * slack + square(1e-3F * geometry_.min_distance), radius2_);
        if (index >= workspace_.header.count) test.offset = INFINITY;
        if (lane_index() < kTaskAtoms) workspace_.tests[index] = test;
    }

    /// The squared distance, in units, within which the task's atoms have all their excluded partners.
    [[nodiscard]] __device__ __forceinline__ float find_farthest_partner() const {
        const int atom = workspace_.ids[lane_index() % kTaskAtoms];
        const ExclusionListView& exclusions = list_.exclusions;
        double distance2 = list_.perturbation_mask.is_perturbed(atom) ? INFINITY : 0;
        const int end = exclusions.end(atom);
#pragma unroll 1
        for (int entry = exclusions.begin(atom) + lane_index() / kTaskAtoms; entry < end; entry += kWarp / kTaskAtoms) {
            const Vector r =
                partner_separation(geometry_.lattice, list_.sources.positions, atom, exclusions.partners[entry]);
            distance2 = fmax(distance2, dot(r, r));
        }
        return __uint_as_float(
            warp_max(__float_as_uint(static_cast<float>(distance2 * square(geometry_.inverse_unit)))));
    }

    [[nodiscard]] __device__ __forceinline__ BinExtent measure_extent() const {
        const RelativeAtom<Real> target = workspace_.targets[lane_index() % kTaskAtoms];
        Vector position;
#pragma unroll
        for (int c = 0; c < 3; ++c)
            position[c] =
                (from_coordinate<double>(workspace_.origin.position[c]) + target.position[c]) * geometry_.unit;
        const Vector fraction = geometry_.lattice.fractional(position);
        BinExtent extent;
#pragma unroll
        for (int a = 0; a < 3; ++a) {
            const double in_bins = fraction[a] * geometry_.grid.bins[a];
            extent.corner[a] = make_uniform(static_cast<int>(in_bins));
            const auto from_corner = static_cast<float>(in_bins - extent.corner[a]);
            // The upper half of the warp finds the maximum.
            const float bound = warp_min<kTaskAtoms>(lane_index() < kTaskAtoms ? from_corner : -from_corner);
            extent.lower[a] = __shfl_sync(kAllLanes, bound, 0);
            extent.upper[a] = -__shfl_sync(kAllLanes, bound, kTaskAtoms);
        }
        return extent;
    }

    /// Stores the batch's runs that have atoms. Returns the number of their candidates.
    __device__ __forceinline__ int collect_runs(const SearchRegion& region, int first_run) {
        const BinGrid& grid = geometry_.grid;
        CandidateRun* runs = workspace_.runs;
        const int batch_end = make_uniform(min(region.get_run_count(), first_run + kRunsPerBatch));
        int candidate_count = 0;
        __syncwarp();
#pragma unroll 1
        for (int round_start = first_run; round_start < batch_end; round_start += kWarp) {
            const unsigned run = round_start + lane_index();
            const unsigned row = run / region.shape[1];
            const int layer = static_cast<int>(row / region.shape[0]);
            const int x = region.first_column[0] + static_cast<int>(row) - layer * region.shape[0];
            const int y = region.first_column[1] + static_cast<int>(run - row * region.shape[1]);
            const Int3& first_image = region.first_image;
            const Int3 in_window{x >= (first_image[0] + 1) * grid.bins[0] ? 1 : 0,
                                 y >= (first_image[1] + 1) * grid.bins[1] ? 1 : 0, layer};
            const Int3 image{first_image[0] + in_window[0], first_image[1] + in_window[1], first_image[2] + layer};
            const BinRange bins = grid.clip_to_image(grid.get_column_range(region.extent, x, y), image[2]);
            int first = 0;
            int count = 0;
            if (static_cast<int>(run) < batch_end && bins.begin < bins.end) {
                const int* starts = list_.sources.bin_starts + grid.get_first_bin(x, y, image);
                first = max(__ldg(starts + bins.begin) - first_slot_, 0);
                count = max(min(__ldg(starts + bins.end) - first_slot_, kSegmentSlots) - first, 0);
            }
            const int end = candidate_count + warp_inclusive_sum(count);
            candidate_count = __shfl_sync(kAllLanes, end, kWarp - 1);
            const unsigned filled = __ballot_sync(kAllLanes, count > 0);
            if (count > 0) {
                runs[__popc(filled & lower_lane_mask())] = {
                    end, (static_cast<unsigned>(encode_image(in_window)) << kImageShift) +
                             (static_cast<unsigned>(first + count - end) << kClusterSize)};
            }
            runs += __popc(filled);
        }
        if (lane_index() == 0) *runs = {INT_MAX, 0};
        __syncwarp();
        return candidate_count;
    }

    template <int kCount>
    __device__ __forceinline__ std::array<Distances, kCount> measure_distances(
        const std::array<ListEntry, kCount>& entries) const {
        std::array<SortedAtom<Real>, kCount> atoms;
#pragma unroll
        for (int n = 0; n < kCount; ++n) atoms[n] = load_by_entry(sources_, entries[n]);
        std::array<std::array<float, 3>, kCount> positions;
        const auto add_dot = [](float sum, const std::array<float, 3>& a, const std::array<float, 3>& b) {
            return fmaf(a[0], b[0], fmaf(a[1], b[1], fmaf(a[2], b[2], sum)));
        };
        std::array<Distances, kCount> distances;
#pragma unroll
        for (int n = 0; n < kCount; ++n) {
            const auto [x, y, z] = shift_source(atoms[n], workspace_.shifts, entries[n]).position;
            positions[n] = {static_cast<float>(x), static_cast<float>(y), static_cast<float>(z)};
            distances[n].from_origin = add_dot(entries[n] == kAllExcluded ? INFINITY : 0, positions[n], positions[n]);
        }
#pragma unroll
        for (int index = 0; index < kTaskAtoms; ++index) {
            const DistanceTest test = workspace_.tests[index];
#pragma unroll
            for (int n = 0; n < kCount; ++n) {
                float& minimum = distances[n].by_cluster[index / kClusterSize];
                const float excess = add_dot(test.offset, test.slope, positions[n]);
                minimum = index % kClusterSize == 0 ? excess : fminf(minimum, excess);
            }
        }
        return distances;
    }

    /// Appends `entry` to the list of each cluster whose element of `excesses` is below `limit`. `exclusions` has a bit
    /// for each of the task's atoms.
    __device__ __forceinline__ void append_entry(ListEntry entry, const std::array<float, kTaskClusters>& excesses,
                                                 float limit, unsigned exclusions) {
#pragma unroll
        for (int cluster = 0; cluster < kTaskClusters; ++cluster) {
            const bool is_listed = excesses[cluster] < limit;
            const unsigned listed = __ballot_sync(kAllLanes, is_listed);
            ListEntry* target = entries_ + (ends_[cluster] + __popc(listed & lower_lane_mask()));
            if (is_listed) *target = entry | (exclusions >> cluster * kClusterSize & kAllExcluded);
            ends_[cluster] += __popc(listed);
        }
    }

    [[nodiscard]] __device__ __forceinline__ int get_max_length() const {
        int length = 0;
#pragma unroll
        for (int cluster = 0; cluster < kTaskClusters; ++cluster)
            length = max(length, static_cast<int>(ends_[cluster]) - cluster * list_.capacity);
        return length;
    }

    /// Lists the candidates from number `next`, which it advances. Returns whether it stopped because a list is full.
    /// The queue of near entries is empty afterwards if that is so, or if this is the last batch.
    __device__ __forceinline__ bool test_candidates(int candidate_count, bool is_last_batch, int& next) {
        constexpr int kStep = kCandidatesPerLane * kWarp;
        const CandidateRun* run = workspace_.runs;
#pragma unroll 1
        for (;;) {
            const bool is_done = next >= candidate_count;
            const bool is_full = !is_done && get_max_length() + near_count_ + kStep > list_.capacity;
            if (near_count_ >= (is_full || (is_done && is_last_batch) ? 1 : kWarp)) {
                append_near_entries();
                continue;
            }
            if (is_done || is_full) return is_full;

            std::array<ListEntry, kCandidatesPerLane> entries;
            CandidateRun current = *run;
#pragma unroll
            for (int n = 0; n < kCandidatesPerLane; ++n, next += kWarp) {
                const int candidate = next + lane_index();
#pragma unroll 1
                while (candidate >= current.end) current = *++run;
                entries[n] = candidate < candidate_count
                                 ? current.base + (static_cast<unsigned>(candidate) << kClusterSize)
                                 : kAllExcluded;
            }
            __syncwarp();  // It also keeps the compiler from holding all the tests in registers.
            const auto distances = measure_distances<kCandidatesPerLane>(entries);
#pragma unroll
            for (int n = 0; n < kCandidatesPerLane; ++n) {
                const auto& [from_origin, excesses] = distances[n];
                const bool is_near =
                    from_origin + fminf(fminf(excesses[0], excesses[1]), fminf(excesses[2], excesses[3])) <=
                    near_radius2_;
                const unsigned near = __ballot_sync(kAllLanes, is_near);
                if (is_near) workspace_.near_entries[near_count_ + __popc(near & lower_lane_mask())] = entries[n];
                near_count_ += __popc(near);
                append_entry(entries[n], excesses, is_near ? -INFINITY : radius2_ - from_origin, 0);
            }
        }
    }

    /// Lists up to one near entry for each lane, with its exclusions.
    __device__ __forceinline__ void append_near_entries() {
        const int queue_index = max(near_count_ - kWarp, 0) + lane_index();
        __syncwarp();
        const ListEntry entry = queue_index < near_count_ ? workspace_.near_entries[queue_index] : kAllExcluded;
        near_count_ = max(near_count_ - kWarp, 0);
        const unsigned exclusions = entry != kAllExcluded ? find_exclusions(entry) : 0;
        __syncwarp();
        const Distances distances = measure_distances<1>({entry})[0];
        append_entry(entry, distances.by_cluster, radius2_ - distances.from_origin, exclusions);
    }

    /// Returns a bit for each of the task's atoms that excludes the entry's source.
    [[nodiscard]] __device__ __forceinline__ unsigned find_exclusions(ListEntry entry) const {
        const int slot = first_slot_ + get_entry_slot(entry);
        const int atom = __ldg(list_.sources.ids + slot);
        // The exclusions are symmetric, so one pass over the source's covers all the task's atoms.
        unsigned mask = 0;
        const int end = list_.exclusions.end(atom);
        int partner = atom;
#pragma unroll 1
        for (int at = list_.exclusions.begin(atom); at <= end; ++at) {
            const int next_partner = at < end ? __ldg(list_.exclusions.partners + at) : 0;
#pragma unroll
            for (int index = 0; index < kTaskAtoms; ++index) {
                if (workspace_.ids[index] == partner) mask |= 1U << index;
            }
            partner = next_partner;
        }
        if (geometry_.images_overlap) mask = keep_nearest_images(list_, entry, slot, mask);
        const PerturbationMask& perturbation_mask = list_.perturbation_mask;
#pragma unroll 1
        for (int index = 0; index < kTaskAtoms && perturbation_mask.is_perturbed(atom); ++index)
            mask |= perturbation_mask.is_perturbed(workspace_.ids[index]) ? 1U << index : 0;
        return mask;
    }

    /// Clears the bits of `mask` whose exclusion applies to another image of the source.
    static __device__ __noinline__ unsigned keep_nearest_images(const ListView<Real>& list, ListEntry entry, int slot,
                                                                unsigned mask) {
        const ListGeometry<Real>& geometry = list.sources.state->geometry;
        const TaskWorkspace<Real>& workspace = get_workspace<Real>();
#pragma unroll 1
        for (unsigned remaining = mask; remaining != 0; remaining &= remaining - 1) {
            const int index = __ffs(remaining) - 1;
            const Vector nearest = partner_separation(geometry.lattice, list.sources.positions, workspace.ids[index],
                                                      list.sources.ids[slot]);
            const RelativeAtom<Real> source = shift_source(list.sources.atoms[slot], workspace.shifts, entry);
            const Vector offset =
                minus(get_coarse_separation(workspace.targets[index], source, geometry.unit), nearest);
            if (4 * dot(offset, offset) > square(geometry.shortest_vector)) mask ^= 1U << index;
        }
        return mask;
    }

    /// Pads the lists to one number of rows, which it returns.
    __device__ __forceinline__ int pad_lists() const {
        const int row_count = ceil_div(get_max_length(), kGroupLanes);
        // Indexing `ends_` by the group would move this object to local memory.
        unsigned index = 0;
#pragma unroll
        for (int cluster = 0; cluster < kTaskClusters; ++cluster)
            index |= ends_[cluster] & (cluster == group_index() ? ~0U : 0);
        const unsigned end = group_index() * list_.capacity + row_count * kGroupLanes;
#pragma unroll 1
        for (index += group_lane(); index < end; index += kGroupLanes) entries_[index] = kAllExcluded;
        __syncwarp();
        return row_count;
    }

    const ListView<Real>& list_;
    const ListGeometry<Real>& geometry_;
    TaskWorkspace<Real>& workspace_;
    ListEntry* entries_;
    int first_slot_;
    const SortedAtom<Real>* sources_;
    float radius2_;
    float near_radius2_;
    std::array<unsigned, kTaskClusters> ends_;  ///< Of each cluster's list, as indices into `entries_`.
    int near_count_ = 0;
};

}  // namespace ewaldine::cuda
