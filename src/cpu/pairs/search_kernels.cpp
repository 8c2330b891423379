#include "cpu/pairs/search_kernels.hpp"

#include <algorithm>
#include <bit>

#include "backend/exclusion_term.hpp"
#include "cpu/pairs/segment_writer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/pairs/search_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/runtime/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

/// A run of candidates has about 20 atoms, so wider vectors would be mostly empty.
using Floats = hn::CappedTag<float, kMarkPadding>;
using Integers = hn::RebindToSigned<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
constexpr int kWidth = static_cast<int>(hn::MaxLanes(Floats()));

/// For each set of lanes, their indices in ascending order, times kEntryScale.
alignas(64) constexpr auto kLaneEntries = [] {
    std::array<std::array<std::uint32_t, kWidth>, 1 << kWidth> table{};
    for (unsigned lanes = 0; lanes < table.size(); ++lanes) {
        for (unsigned bits = lanes, k = 0; bits != 0; bits &= bits - 1)
            table[lanes][k++] = kEntryScale * std::countr_zero(bits);
    }
    return table;
}();

/// Finds the sources within the radius of any atom of a cluster.
class ClusterSearch {
public:
    ClusterSearch(const SearchTask& task, PageSink& sink)
        : writer_(sink, task.lane_count,
                  task.blocks != nullptr ? task.blocks->get_size(task.block) - 1 : task.sources.count),
          task_(task),
          grid_(task.geometry.grid),
          is_half_shell_(task.blocks != nullptr),
          targets_are_sources_(&task.targets == &task.sources) {}

    void search_column(int x, int y) {
        const int* starts = task_.targets.bin_starts + grid_.get_first_bin(x, y, {});
        const int end = starts[grid_.bins[2]];
        if (starts[0] == end) return;
        list_visits(x, y);
        for (first_slot_ = starts[0]; first_slot_ < end; first_slot_ += atom_count_) {
            const int low = task_.targets.depths[first_slot_];
            atom_count_ = std::min(
                kClusterSize, starts[std::min(low + task_.geometry.max_cluster_bins, grid_.bins[2])] - first_slot_);
            load_cluster();
            mark_partners(true);
            search_images({low, task_.targets.depths[first_slot_ + atom_count_ - 1]});
            mark_partners(false);
        }
    }

    void finish() { writer_.flush_page(); }

private:
    /// The first and the last bin of a cluster.
    struct DepthRange {
        int low;
        int high;
    };

    static constexpr int kMaxVectors = 80;
    static constexpr int kVectorCapacity = kMaxVectors + kWidth;

    /// Lists the columns within reach of column (x, y), grouped by their image.
    HWY_NOINLINE void list_visits(int x, int y) {
        const auto [reach_x, reach_y] = task_.geometry.column_reach;
        const BinRange xs{is_half_shell_ ? x : x - reach_x, x + reach_x + 1};
        const BinRange ys{y - reach_y, y + reach_y + 1};
        const Int3 bins = grid_.bins;
        visit_count_ = 0;
        for (Int3 image{grid_.get_image(xs.begin, 0), 0, 0}; image[0] * bins[0] < xs.end; ++image[0]) {
            for (image[1] = grid_.get_image(ys.begin, 1); image[1] * bins[1] < ys.end; ++image[1]) {
                const int u_end = std::min(xs.end, (image[0] + 1) * bins[0]);
                const int v_end = std::min(ys.end, (image[1] + 1) * bins[1]);
                for (int u = std::max(xs.begin, image[0] * bins[0]); u < u_end; ++u) {
                    const int v_begin = is_half_shell_ && u == x ? y : ys.begin;
                    for (int v = std::max(v_begin, image[1] * bins[1]); v < v_end; ++v)
                        add_visit(u, v, image, u - x, v - y);
                }
            }
        }
    }

    HWY_INLINE void add_visit(int x, int y, const Int3& image, int offset_x, int offset_y) {
        const BinRange bins = task_.geometry.get_neighbour_bins(offset_x, offset_y);
        const int* starts = task_.sources.bin_starts + grid_.get_first_bin(x, y, image);
        if (bins.begin >= bins.end || starts[0] == starts[grid_.bins[2]]) return;
        const int slot_to_index =
            is_half_shell_ ? task_.blocks->get_column(task_.block, x, y).first_index - starts[0] : 0;
        const bool is_own_column = targets_are_sources_ && offset_x == 0 && offset_y == 0;
        if (is_own_column) own_slot_to_index_ = slot_to_index;
        task_.visits[visit_count_++] = {starts, slot_to_index, bins, {image[0], image[1]}, is_own_column};
    }

    /// Sets up |r - r_i|^2 - radius^2 as |r|^2 plus a linear function of r, relative to the first atom and in quanta.
    HWY_INLINE void load_cluster() {
        std::array<float, kClusterSize> length2{};
        for (int c = 0; c < 3; ++c) {
            const FixedPoint* coordinates = task_.targets.references.coordinates[c] + first_slot_;
            origin_[c] = coordinates[0];
            for (int i = 1; i < kClusterSize; ++i) {
                const auto r = static_cast<float>(
                    static_cast<std::int32_t>(coordinates[std::min(i, atom_count_ - 1)] - origin_[c]));
                slopes_[i][c] = -2 * r;
                length2[i] += r * r;
            }
        }
        // The margin covers the rounding of the coordinates to quanta, and of the sum to single precision.
        const auto radius = static_cast<float>(task_.geometry.radius * task_.geometry.inverse_quantum) + 8;
        radius2_ = square(radius) + 1e-5F * (square(radius) + std::ranges::max(length2));
        intercepts_ = length2;
        perturbed_atoms_ = 0;
        for (int i = 0; i < atom_count_ && task_.omitted.perturbed != nullptr; ++i)
            perturbed_atoms_ |= task_.omitted.perturbed[first_slot_ + i] != 0 ? 1U << i : 0;
    }

    /// Sets or clears bit i of the mark of each exclusion partner of the cluster's atom i.
    HWY_INLINE void mark_partners(bool is_set) const {
        const ExclusionListView exclusions = task_.omitted.exclusions;
        if (exclusions.atoms == 0) return;
        const int* slots = task_.omitted.slots;
        std::uint8_t* marks = task_.marks;
        for (int i = 0, count = atom_count_; i < count; ++i) {
            if (is_set) prefetch_partners(first_slot_ + i);
            const int id = task_.targets.ids[first_slot_ + i];
            for (int entry = exclusions.begin(id), end = exclusions.end(id); entry < end; ++entry) {
                const int slot = slots[exclusions.partners[entry]];
                if (slot >= 0) marks[slot] = is_set ? marks[slot] | 1 << i : 0;
            }
        }
    }

    /// The exclusions are in the caller's order. An atom's partners usually have indices near its own.
    HWY_INLINE void prefetch_partners(int slot) const {
        const ExclusionListView& exclusions = task_.omitted.exclusions;
        const auto get_id = [&](int distance) {
            return std::min(task_.targets.ids[std::min(slot + distance, task_.targets.count - 1)],
                            exclusions.atoms - 1);
        };
        __builtin_prefetch(exclusions.starts + get_id(2 * kClusterSize));
        __builtin_prefetch(exclusions.partners + exclusions.starts[get_id(kClusterSize)]);
        __builtin_prefetch(task_.omitted.slots + get_id(kClusterSize));
    }

    HWY_INLINE void search_images(const DepthRange& depths) {
        const BinRange reach = task_.geometry.bin_reach;
        const int first_image = grid_.get_image(depths.low + reach.begin, 2);
        const ColumnVisit* const end = task_.visits + visit_count_;
        for (const ColumnVisit* group = task_.visits; group != end;) {
            image_ = {group->image[0], group->image[1], first_image};
            const ColumnVisit* next_group = group;
            for (; image_[2] * grid_.bins[2] < depths.high + reach.end; ++image_[2])
                next_group = search_image(group, end, depths);
            group = next_group;
        }
    }

    /// Writes the segment of `image_`. Returns the first visit of another image.
    HWY_INLINE const ColumnVisit* search_image(const ColumnVisit* visit, const ColumnVisit* end,
                                               const DepthRange& depths) {
        const int bin_count = grid_.bins[2];
        const int low = depths.low - image_[2] * bin_count;
        const int high = depths.high - image_[2] * bin_count;
        int vector_count = 0;
        for (const std::array image = visit->image; visit != end && visit->image == image; ++visit) {
            int begin_slot = visit->bin_starts[std::clamp(low + visit->bins.begin, 0, bin_count)];
            const int end_slot = visit->bin_starts[std::clamp(high + visit->bins.end, 0, bin_count)];
            if (HWY_UNLIKELY(visit->is_own_column)) {
                if (image_[2] < 0 && is_half_shell_) continue;
                if (image_[2] == 0) {
                    if (!is_half_shell_) queue_run(begin_slot, first_slot_, 0, vector_count);
                    add_own_atoms();
                    begin_slot = first_slot_ + atom_count_;
                }
            }
            queue_run(begin_slot, end_slot, visit->slot_to_index, vector_count);
        }
        test_candidates(vector_count);
        flush_segment();
        return visit;
    }

    /// Adds the pairs within the cluster: i < j for a half shell, and otherwise all i != j.
    HWY_INLINE void add_own_atoms() {
        for (int j = 0; j < atom_count_; ++j)
            add_masked_entry(first_slot_ + j, own_slot_to_index_, is_half_shell_ ? ~0U << j : 1U << j);
    }

    /// Splits a run of slots into vectors. Runs differ in length, so the end of a loop over one would be mispredicted.
    HWY_INLINE void queue_run(int begin, int end, int slot_to_index, int& vector_count) {
        const Integers d;
        do {
            const auto slots = hn::Set(d, begin) + hn::Iota(d, 0) * hn::Set(d, kWidth);
            hn::StoreU(slots, d, &first_slots_[vector_count]);
            hn::StoreU(hn::Set(d, end) - slots, d, &remaining_counts_[vector_count]);
            hn::StoreU(hn::BitCast(Words(), slots + hn::Set(d, slot_to_index)) * hn::Set(Words(), kEntryScale), Words(),
                       &first_entries_[vector_count]);
            vector_count += std::min(static_cast<int>(ceil_div<unsigned>(end - begin, kWidth)), kWidth);
            if (HWY_UNLIKELY(vector_count >= kMaxVectors)) test_candidates(std::exchange(vector_count, 0));
            begin += kWidth * kWidth;
        } while (HWY_UNLIKELY(begin < end));
    }

    HWY_NOINLINE void test_candidates(int vector_count) {
        const Floats d;
        const Integers di;
        const Words du;
        const Vector translation = SearchGeometry::get_translation(task_.geometry.lattice.vectors, image_);
        hn::Vec<Words> origin[3];
        for (int c = 0; c < 3; ++c) origin[c] = hn::Set(du, origin_[c] - task_.geometry.to_fixed_point(translation[c]));
        hn::Vec<Floats> planes[kClusterSize][4];
        for (int i = 1; i < kClusterSize; ++i) {
            for (int c = 0; c < 4; ++c) planes[i][c] = hn::Set(d, c < 3 ? slopes_[i][c] : intercepts_[i]);
        }
        // Vector stores may alias anything but local copies.
        const auto radius2 = hn::Set(d, radius2_);
        const std::array<FixedPoint*, 3> coordinates = task_.sources.references.coordinates;
        std::array<std::uint8_t, kVectorCapacity> in_range;
        for (int k = 0; k < vector_count; ++k) {
            const int slot = first_slots_[k];
            hn::Vec<Floats> r[3];
            EWALDINE_UNROLL
            for (int c = 0; c < 3; ++c)
                r[c] = hn::ConvertTo(d, hn::BitCast(di, hn::LoadU(du, coordinates[c] + slot) - origin[c]));
            auto linear = hn::Zero(d);
            EWALDINE_UNROLL
            for (int i = 1; i < kClusterSize; ++i) {
                const auto* plane = planes[i];
                linear = hn::Min(linear, hn::MulAdd(r[0], plane[0],
                                                    hn::MulAdd(r[1], plane[1], hn::MulAdd(r[2], plane[2], plane[3]))));
            }
            const auto limit = hn::NegMulAdd(r[0], r[0], hn::NegMulAdd(r[1], r[1], hn::NegMulAdd(r[2], r[2], radius2)));
            const auto is_in_run = hn::RebindMask(d, hn::Iota(di, 0) < hn::Set(di, remaining_counts_[k]));
            in_range[k] = static_cast<std::uint8_t>(to_bits(d, hn::And(is_in_run, linear < limit)));
        }
        write_entries(std::span(in_range).first(vector_count));
    }

    /// `in_range` has a bit for each lane of each queued vector.
    HWY_INLINE void write_entries(std::span<const std::uint8_t> in_range) {
        const Words du;
        const std::uint8_t* marks = task_.marks;
        const std::uint8_t* perturbed = perturbed_atoms_ != 0 ? task_.omitted.perturbed : marks;
        std::uint32_t* entry = writer_.get_plain_end();
        int marked_count = 0;
        std::array<std::array<int, 2>, kVectorCapacity> marked_vectors;
        for (int k = 0; k < std::ssize(in_range); ++k) {
            const int slot = first_slots_[k];
            unsigned plain = in_range[k];
            if (HWY_UNLIKELY(has_marks(marks + slot, perturbed + slot))) {
                const unsigned marked = plain & find_marked_lanes(marks + slot, perturbed + slot);
                marked_vectors[marked_count++] = {k, static_cast<int>(marked)};
                plain ^= marked;
            }
            hn::StoreU(hn::Load(du, kLaneEntries[plain].data()) + hn::Set(du, first_entries_[k]), du, entry);
            entry += std::popcount(plain);
        }
        writer_.set_plain_end(entry);
        for (const auto& [k, lanes] : std::span(marked_vectors).first(marked_count)) {
            for (unsigned bits = lanes; bits != 0; bits &= bits - 1)
                add_masked_entry(first_slots_[k] + std::countr_zero(bits),
                                 static_cast<int>(first_entries_[k] / kEntryScale) - first_slots_[k], 0);
        }
        if (writer_.get_entry_count() > SegmentWriter::kMaxEntries - kVectorCapacity * kWidth - kClusterSize)
            flush_segment();
    }

    static HWY_INLINE bool has_marks(const std::uint8_t* marks, const std::uint8_t* perturbed) {
        std::uint64_t mark_bytes = 0;
        std::uint64_t perturbed_bytes = 0;
        std::memcpy(&mark_bytes, marks, kWidth);
        std::memcpy(&perturbed_bytes, perturbed, kWidth);
        return (mark_bytes | perturbed_bytes) != 0;
    }

    static HWY_INLINE unsigned find_marked_lanes(const std::uint8_t* marks, const std::uint8_t* perturbed) {
        const hn::Rebind<std::uint8_t, Floats> d;
        return ~to_bits(d, hn::Or(hn::LoadU(d, marks), hn::LoadU(d, perturbed)) == hn::Zero(d));
    }

    HWY_INLINE void add_masked_entry(int slot, int slot_to_index, std::uint32_t mask) {
        mask |= task_.omitted.overlapping_lattice != nullptr ? select_nearest_images(slot) : task_.marks[slot];
        if (perturbed_atoms_ != 0 && task_.omitted.perturbed[slot] != 0) mask |= perturbed_atoms_;
        mask &= SegmentWriter::kFullMask;
        if (mask != SegmentWriter::kFullMask) writer_.add_masked_entry(slot + slot_to_index, mask);
    }

    /// Returns the bits of a source's mark for which `image_` is the nearest image.
    [[nodiscard]] HWY_NOINLINE std::uint32_t select_nearest_images(int slot) const {
        const Lattice& lattice = *task_.omitted.overlapping_lattice;
        std::uint32_t mask = 0;
        for (unsigned bits = task_.marks[slot]; bits != 0; bits &= bits - 1) {
            const int i = std::countr_zero(bits);
            const Vector nearest = lattice.fractional(partner_separation(
                lattice, task_.omitted.positions, task_.targets.ids[first_slot_ + i], task_.sources.ids[slot]));
            bool is_nearest = true;
            for (int a = 0; a < 3; ++a) {
                const double separation = task_.targets.references.fractions[a][first_slot_ + i] -
                                          task_.sources.references.fractions[a][slot] - image_[a];
                is_nearest &= std::abs(separation - nearest[a]) < 0.5;
            }
            mask |= is_nearest ? 1U << i : 0;
        }
        return mask;
    }

    HWY_NOINLINE void flush_segment() { writer_.flush_segment(first_slot_ + own_slot_to_index_, atom_count_, image_); }

    SegmentWriter writer_;
    const SearchTask& task_;
    const BinGrid grid_;
    const bool is_half_shell_;
    const bool targets_are_sources_;
    int visit_count_ = 0;
    int own_slot_to_index_ = 0;

    // The cluster.
    int first_slot_ = 0;
    int atom_count_ = 0;
    std::uint32_t perturbed_atoms_ = 0;  ///< A bit for each of its atoms.
    std::array<FixedPoint, 3> origin_{};
    std::array<std::array<float, 3>, kClusterSize> slopes_{};
    std::array<float, kClusterSize> intercepts_{};
    float radius2_ = 0;
    Int3 image_{};

    // The queued vectors of candidates.
    std::array<int, kVectorCapacity> first_slots_;
    std::array<int, kVectorCapacity> remaining_counts_;  ///< To the end of the run.
    std::array<std::uint32_t, kVectorCapacity> first_entries_;
};

void run_search(const SearchTask& task, const BinRange& xs, const BinRange& ys, PageSink& sink) {
    ClusterSearch search(task, sink);
    for (int x = xs.begin; x < xs.end; ++x) {
        for (int y = ys.begin; y < ys.end; ++y) search.search_column(x, y);
    }
    search.finish();
}

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(run_search);

void search_columns(const SearchTask& task, const BinRange& xs, const BinRange& ys, PageSink& sink) {
    HWY_DYNAMIC_DISPATCH(run_search)(task, xs, ys, sink);
}

}  // namespace ewaldine::cpu
#endif
