#include "cpu/pairs/pair_blocks.hpp"

#include <algorithm>

namespace ewaldine::cpu {

void PairBlocks::plan(const SearchGeometry& geometry, const int* column_starts) {
    const auto [reach_x, reach_y] = geometry.column_reach;
    axes_ = {Axis{geometry.grid.bins[0], 0, reach_x}, Axis{geometry.grid.bins[1], reach_y, reach_y}};
    choose_widths();
    list_columns(column_starts);
}

/// Small blocks keep many threads busy, and large ones have fewer sums for each atom. The limits leave 16 threads at
/// least four blocks each in 23,000 atoms of water, and cost one thread 3% more there than 3 sums for each atom do.
void PairBlocks::choose_widths() {
    constexpr int kMaxBlockCount = 128;
    constexpr double kMaxSumsPerAtom = 12;
    const auto get_overlap = [](const Axis& axis) {
        return 1.0 * axis.get_block_count() * axis.get_span() / axis.columns;
    };
    auto& [along_x, along_y] = axes_;
    while (get_block_count() > kMaxBlockCount || get_overlap(along_x) * get_overlap(along_y) > kMaxSumsPerAtom) {
        const bool widens_y =
            along_x.get_block_count() == 1 || (along_y.get_block_count() > 1 && along_y.width < 2 * along_x.width);
        ++(widens_y ? along_y : along_x).width;
    }
}

bool PairBlocks::has_clusters(int block, const int* column_starts) const {
    const BinRange xs = get_column_range(block, 0);
    const BinRange ys = get_column_range(block, 1);
    for (int x = xs.begin; x < xs.end; ++x) {
        const int* row = column_starts + x * axes_[1].columns;
        if (row[ys.begin] < row[ys.end]) return true;
    }
    return false;
}

void PairBlocks::list_columns(const int* column_starts) {
    const auto& [along_x, along_y] = axes_;
    BlockColumn* column = columns_.reserve(get_block_count() * get_columns_per_block());
    first_sums_.reserve(get_block_count() + 1)[0] = 0;
    max_size_ = 0;
    for (int block = 0; block < get_block_count(); ++block) {
        const auto [block_x, block_y] = split_block_index(block);
        const bool is_empty = !has_clusters(block, column_starts);
        int total = 0;
        for (int x = 0; x < along_x.get_span(); ++x) {
            const int* row = column_starts + along_x.get_column(block_x, x) * along_y.columns;
            for (int y = 0; y < along_y.get_span(); ++y) {
                const int* start = row + along_y.get_column(block_y, y);
                *column = {start[0], total, is_empty ? 0 : start[1] - start[0]};
                total += column++->count;
            }
        }
        first_sums_[block + 1] = first_sums_[block] + total + 1;
        max_size_ = std::max(max_size_, total + 1);
    }
}

}  // namespace ewaldine::cpu
