// The partition of the grid over the ranks. It involves no communication.
#pragma once

#include "backend/distributed_grid_ops.hpp"

namespace ewaldine::distributed {

/// Points that two boxes have in common, and where they start within each.
struct Overlap {
    Int3 in_first;
    Int3 in_second;
    Int3 size;
};

/// Neither box is longer than the period.
std::vector<Overlap> find_overlaps(const Box& first, const Box& second, const Int3& period);

/// The shortest run of a periodic axis that holds every occupied cell's stencil, with a margin, or the whole axis.
/// Returns its first point and its size.
std::array<int, 2> find_covering_range(const std::vector<bool>& occupied, int order, int margin);

/// The ranks as rows and columns. Any rank's box may be empty.
class Decomposition {
public:
    Decomposition(const Int3& grid, int ranks, Layout requested, DeviceKind device);

    [[nodiscard]] Layout layout() const { return layout_; }
    [[nodiscard]] const Int3& grid() const { return grid_; }
    [[nodiscard]] Int3 half_spectrum() const { return {grid_[0], grid_[1], grid_[2] / 2 + 1}; }

    /// The real points whose charge a rank reduces. They span all of z.
    [[nodiscard]] Box get_real_box(int rank) const { return get_rank_box(grid_, rank, 0, 1); }
    /// The Fourier modes that a rank holds, which span all of `axis`. In slabs, those that span z also span y.
    [[nodiscard]] Box get_spectrum_box(int rank, int axis) const {
        return get_rank_box(half_spectrum(), rank, axis == 0 ? 1 : 0, axis == 2 ? 1 : 2);
    }

private:
    [[nodiscard]] Box get_rank_box(const Int3& global_size, int rank, int row_axis, int column_axis) const;

    Int3 grid_;
    Layout layout_;
    int rows_;
    int columns_ = 1;
};

}  // namespace ewaldine::distributed
