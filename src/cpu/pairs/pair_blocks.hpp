// The decomposition that computes each pair once, with bitwise identical results for any thread count.
//
// A cluster interacts with its forward half shell, and accumulates on both atoms of each pair. A block of columns is
// one thread's task, and has private sums for every column within reach. The blocks depend only on the cell, and each
// atom's sums are reduced in block order.
#pragma once

#include <cstddef>
#include <span>

#include "cpu/pairs/search_geometry.hpp"

namespace ewaldine::cpu {

/// The atoms of one column, among all that a block reaches.
struct BlockColumn {
    int first_slot;
    int first_index;  ///< In the block's own arrays.
    int count;
};

class PairBlocks {
public:
    /// `column_starts` holds each column's first slot, and the end.
    void plan(const SearchGeometry& geometry, const int* column_starts);

    [[nodiscard]] int get_block_count() const { return axes_[0].get_block_count() * axes_[1].get_block_count(); }

    /// The columns along `axis` whose clusters belong to `block`.
    [[nodiscard]] BinRange get_column_range(int block, int axis) const {
        return axes_[axis].get_column_range(split_block_index(block)[axis]);
    }

    /// The columns that a block reaches, in the order of its arrays. Their counts are zero if it has no clusters.
    [[nodiscard]] std::span<const BlockColumn> get_columns(int block) const {
        return {columns_.data() + block * get_columns_per_block(), get_columns_per_block()};
    }

    /// The element of get_columns for column (x, y), which must be within reach and may be a periodic image.
    [[nodiscard]] const BlockColumn& get_column(int block, int x, int y) const {
        const auto [block_x, block_y] = split_block_index(block);
        return get_columns(
            block)[axes_[0].get_local_index(block_x, x) * axes_[1].get_span() + axes_[1].get_local_index(block_y, y)];
    }

    /// Calls visit(index) in block order, with the index in all blocks' sums of each copy of a column's first atom.
    template <class Visit>
    void for_each_copy(int column, const Visit& visit) const {
        const auto& [along_x, along_y] = axes_;
        for (int block_x = 0; block_x < along_x.get_block_count(); ++block_x) {
            const int x = along_x.get_local_index(block_x, column / along_y.columns);
            for (int block_y = 0; block_y < along_y.get_block_count() && x < along_x.get_span(); ++block_y) {
                const int y = along_y.get_local_index(block_y, column % along_y.columns);
                if (y >= along_y.get_span()) continue;
                const int block = block_x * along_y.get_block_count() + block_y;
                const BlockColumn& copy = get_columns(block)[x * along_y.get_span() + y];
                if (copy.count > 0) visit(get_first_sum(block) + copy.first_index);
            }
        }
    }

    /// The index of a block's first atom in all blocks' sums.
    [[nodiscard]] std::size_t get_first_sum(int block) const { return first_sums_[block]; }
    /// The length of a block's arrays: the atoms that it reaches, and one element for the entries that pad a list.
    [[nodiscard]] int get_size(int block) const {
        return static_cast<int>(first_sums_[block + 1] - first_sums_[block]);
    }
    [[nodiscard]] int get_max_size() const { return max_size_; }
    /// A bound on the sum of all blocks' sizes, which holds for any positions of `atom_count` atoms.
    [[nodiscard]] std::size_t get_max_total_size(int atom_count) const {
        return 1UL * axes_[0].get_max_overlap() * axes_[1].get_max_overlap() * atom_count + get_block_count();
    }

private:
    /// The blocks along x or y.
    struct Axis {
        int columns = 0;
        int backward_reach = 0;  ///< The number of columns within reach, in each direction.
        int forward_reach = 0;
        int width = 1;

        [[nodiscard]] int get_block_count() const { return ceil_div(columns, width); }
        [[nodiscard]] BinRange get_column_range(int block) const {
            return {block * width, std::min((block + 1) * width, columns)};
        }
        [[nodiscard]] int get_span() const { return std::min(backward_reach + width + forward_reach, columns); }
        [[nodiscard]] int wrap_column(int column) const {
            return column >= 0 && column < columns ? column : column - floor_div(column, columns) * columns;
        }
        /// A column's index among those that a block reaches. It is at least the span if there is none.
        [[nodiscard]] int get_local_index(int block, int column) const {
            return wrap_column(column - block * width + backward_reach);
        }
        [[nodiscard]] int get_column(int block, int local_index) const {
            return wrap_column(block * width + local_index - backward_reach);
        }
        [[nodiscard]] int get_max_overlap() const {
            return std::min(ceil_div(get_span(), width) + 1, get_block_count());
        }
    };

    [[nodiscard]] std::array<int, 2> split_block_index(int block) const {
        return {block / axes_[1].get_block_count(), block % axes_[1].get_block_count()};
    }
    [[nodiscard]] std::size_t get_columns_per_block() const { return 1UL * axes_[0].get_span() * axes_[1].get_span(); }
    void choose_widths();
    [[nodiscard]] bool has_clusters(int block, const int* column_starts) const;
    void list_columns(const int* column_starts);

    std::array<Axis, 2> axes_;
    Buffer<BlockColumn> columns_;
    Buffer<std::size_t> first_sums_;
    int max_size_ = 0;
};

}  // namespace ewaldine::cpu
