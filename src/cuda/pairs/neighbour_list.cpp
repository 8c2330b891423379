#include "cuda/pairs/neighbour_list.hpp"

#include <algorithm>
#include <bit>

#include "core/fail.hpp"
#include "core/limits.hpp"

namespace ewaldine::cuda {

namespace {

constexpr int kBinsPerColumnWidth = 4;
/// Capacities are multiples of a cache line. A list that is not kept is built and used in parts of kTemporaryCapacity.
constexpr int kCapacityStep = 32;
constexpr int kMinCapacity = 128;
constexpr int kTemporaryCapacity = 768;
/// Tasks with longer lists search on every call. These bound the memory to 4 kB an atom and to 16 GB, and the rounding
/// error of a lane's sum.
constexpr int kMaxCapacity = 4096;
constexpr double kMaxListBytes = 0x1p34;
/// A search stops where its next step could overflow: 64 candidates, and those that wait for their exclusions.
constexpr int kSearchHeadroom = 96;

/// A column is as wide as a cluster, but wider if it would hold only a few atoms, since it has at least one task.
Int3 choose_cluster_bins(const Lattice& lattice, double spacing, int count) {
    const double min_width = std::sqrt(lattice.height(0) * lattice.height(1) / (count / 8.0 + 256));
    return choose_bins(lattice, std::max(std::cbrt(kClusterSize) * spacing, min_width), kBinsPerColumnWidth,
                       std::min(4.0 * count + 4096, 0x1p27));
}

int round_capacity(double entry_count) {
    return round_up(static_cast<int>(std::clamp(entry_count, 1.0 * kMinCapacity, 1.0 * kMaxCapacity)), kCapacityStep);
}

/// In water, a cluster's list holds the atoms of a sphere whose radius is longer by half their spacing. The longest
/// clusters add a cylinder of about 3.5 spacings.
int estimate_capacity(double radius, double spacing) {
    const double spacings = radius / spacing;
    return round_capacity(4 * kPi / 3 * cube(spacings + 0.5) + 3.5 * kPi * square(spacings) + kSearchHeadroom);
}

std::size_t count_temporary_entries(const Context& context, int task_count) {
    const int warps = std::min(round_up(task_count, kPairWarps), kMaxResidentPairWarps * context.multiprocessors);
    return std::size_t{kTemporaryCapacity} * kTaskClusters * warps;
}

}  // namespace

template <class Real>
ListView<Real> NeighbourList<Real>::update(const NeighbourListOptions& options, CellListInput<Real> input,
                                           PackedError* error) {
    const Lattice& lattice = input.lattice.given;
    require_few_images(lattice, options.cutoff);
    input.skin = options.count <= kSegmentSlots ? std::min(input.skin, options.cutoff / 2) : 0;
    const double spacing = std::min(options.atom_spacing, std::cbrt(lattice.volume / options.charged_count));
    Int3 bins = choose_cluster_bins(lattice, spacing, options.charged_count);
    // New bins would force a build, so a barostat's small changes keep the old ones.
    const auto is_similar = [](int count, int old_count) { return std::abs(count - old_count) <= 1 + old_count / 16; };
    const bool is_same_term = layout_.count == options.count && layout_.cutoff == options.cutoff;
    if (is_same_term && std::ranges::equal(bins, layout_.bins, is_similar)) bins = layout_.bins;
    // The second layer stays, so that calls which alternate in their need of it do not sort.
    layout_ = {.count = options.count,
               .bins = bins,
               .layer_count = options.has_uncharged_targets ? 2 : layout_.layer_count,
               .cutoff = options.cutoff,
               .source_bins = bins};

    const bool is_kept = input.skin > 0;
    const int task_count = count_tasks(layout_);
    const std::size_t list_count = std::size_t{kTaskClusters} * task_count;
    capacity_ = std::max(capacity_, estimate_capacity(options.cutoff + input.skin, spacing));
    const int max_capacity = round_capacity(kMaxListBytes / static_cast<double>(sizeof(ListEntry) * list_count));
    const int capacity = is_kept ? std::min(capacity_, max_capacity) : kTemporaryCapacity;
    ListEntry* entries = is_kept ? kept_entries_.reserve(context_, list_count * capacity)
                                 : temporary_entries_.reserve(context_, count_temporary_entries(context_, task_count));
    if (entries != view_.entries || capacity != view_.capacity) invalidate();
    const SortedAtoms<Real> sorted = atoms_.update(context_, layout_, input, error);
    view_ = {sorted, sorted, {}, input.perturbation_mask, entries, capacity, is_kept};
    return view_;
}

template <class Real>
ListView<Real> NeighbourList<Real>::update_probes(const ConstView& positions, const LatticeSource& lattice,
                                                  PackedError* error) {
    const int count = static_cast<int>(positions.count);
    const double spacing = std::cbrt(lattice.given.volume / count);
    // A task of sparse probes would search far more atoms than each of them alone.
    const CellListLayout layout{
        .count = count,
        .bins = choose_cluster_bins(lattice.given, std::min(spacing, layout_.cutoff / 2), count),
        .task_size = spacing < layout_.cutoff ? kTaskAtoms : 1,
        .cutoff = layout_.cutoff,
        .source_bins = layout_.bins};
    const SortedAtoms<Real> targets =
        probes_.update(context_, layout, {positions, lattice, 0, ErrorKind::Probe}, error);
    ListEntry* entries = temporary_entries_.reserve(context_, count_temporary_entries(context_, targets.task_count));
    return {view_.sources, targets, {}, {}, entries, kTemporaryCapacity, false};
}

template <class Real>
void NeighbourList<Real>::reset() {
    const DeviceScope scope(context_.device);
    atoms_.invalidate_on_device(context_);
    layout_ = {};
    capacity_ = 0;
    idle_count_ = 0;
}

template <class Real>
std::size_t NeighbourList<Real>::get_build_count() const {
    const DeviceScope scope(context_.device);
    return atoms_.download_statistics(context_).build_count;
}

template <class Real>
void NeighbourList<Real>::grow_if_overflowed() {
    if (layout_.count == 0 || !view_.is_kept) return;
    // Reading the statistics takes as long as a small step.
    ++idle_count_;
    if (!std::has_single_bit(idle_count_) && idle_count_ % 64 != 0) return;
    const DeviceScope scope(context_.device);
    const auto [build_count, overflow_count, max_row_count] = atoms_.download_statistics(context_);
    // One task that searches on every call delays a small system, but a large one hides a few.
    if (overflow_count <= view_.sources.task_count / 8192) return;
    capacity_ = std::max(capacity_, round_capacity(1.1 * kGroupLanes * max_row_count + kSearchHeadroom));
}

template class NeighbourList<float>;
template class NeighbourList<double>;

}  // namespace ewaldine::cuda
