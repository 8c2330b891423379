#include "distributed/decomposition.hpp"

namespace ewaldine::distributed {
namespace {

Layout select_layout(const Int3& grid, int ranks, DeviceKind device) {
    // Transforming this many points takes about as long as the transposes' latency.
    const std::size_t max_replicated_points = device != DeviceKind::Cpu ? 1 << 20 : 1 << 14;
    if (ranks == 1 || Box{{}, grid}.points() <= max_replicated_points) return Layout::Replicated;
    // Pencils move the spectrum twice, but in far fewer messages, and avoid the load imbalance of whole planes.
    return 4 * ranks <= std::min(grid[0], grid[1]) && ranks <= 32 ? Layout::Slabs : Layout::Pencils;
}

}  // namespace

std::vector<Overlap> find_overlaps(const Box& first, const Box& second, const Int3& period) {
    std::vector<Overlap> found(1);
    for (int a = 0; a < 3; ++a) {
        std::vector<Overlap> extended;
        for (const int shift : {-period[a], 0, period[a]}) {
            const int other = second.first[a] + shift;
            const int begin = std::max(first.first[a], other);
            const int end = std::min(first.first[a] + first.size[a], other + second.size[a]);
            for (std::size_t k = 0; k < found.size() && begin < end; ++k) {
                Overlap& overlap = extended.emplace_back(found[k]);
                overlap.in_first[a] = begin - first.first[a];
                overlap.in_second[a] = begin - other;
                overlap.size[a] = end - begin;
            }
        }
        found = std::move(extended);
    }
    return found;
}

std::array<int, 2> find_covering_range(const std::vector<bool>& occupied, int order, int margin) {
    const auto points = static_cast<int>(occupied.size());
    int longest_gap = 0;
    int after_gap = 0;
    for (int cell = 0, gap = 0; cell < 2 * points; ++cell) {
        if (occupied[cell % points] && gap > longest_gap) {
            longest_gap = gap;
            after_gap = cell;
        }
        gap = occupied[cell % points] ? 0 : gap + 1;
    }
    const int size = points - longest_gap + order - 1 + 2 * margin;
    if (size >= points) return {0, points};
    return {(after_gap - margin) % points, size};
}

Decomposition::Decomposition(const Int3& grid, int ranks, Layout requested, DeviceKind device)
    : grid_(grid),
      layout_(requested == Layout::Automatic ? select_layout(grid, ranks, device) : requested),
      rows_(ranks) {
    for (int columns = 2; layout_ == Layout::Pencils && columns * columns <= ranks; ++columns) {
        if (ranks % columns == 0) columns_ = columns;
    }
    rows_ = ranks / columns_;
}

Box Decomposition::get_rank_box(const Int3& global_size, int rank, int row_axis, int column_axis) const {
    Box box{{}, global_size};
    const auto split_axis = [&](int axis, int index, int count) {
        const auto get_boundary = [&](std::int64_t k) { return static_cast<int>(k * global_size[axis] / count); };
        box.first[axis] = get_boundary(index);
        box.size[axis] = get_boundary(index + 1) - get_boundary(index);
    };
    split_axis(row_axis, rank / columns_, rows_);
    split_axis(column_axis, rank % columns_, columns_);
    return box;
}

}  // namespace ewaldine::distributed
