#include "parameters/grid_size_sequence.hpp"

#include <algorithm>
#include <vector>

#include "core/limits.hpp"

namespace ewaldine {

namespace {

/// Even, with small prime factors only.
const std::vector<int>& get_fft_sizes() {
    static const std::vector<int> sizes = [] {
        std::vector<int> smooth_sizes;
        for (int size = 2; size <= kMaxGridAxis; size += 2) {
            int cofactor = size % 7 == 0 ? size / 7 : size;
            for (const int prime : {2, 3, 5}) {
                while (cofactor % prime == 0) cofactor /= prime;
            }
            if (cofactor == 1) smooth_sizes.push_back(size);
        }
        return smooth_sizes;
    }();
    return sizes;
}

}  // namespace

bool GridSizeSequence::append_next_grid() {
    const std::vector<int>& sizes = get_fft_sizes();
    Int3 size{};
    Vector spacing{};
    for (int a = 0; a < 3; ++a) {
        if (size_indices_[a] == sizes.size()) return false;
        size[a] = sizes[size_indices_[a]];
        spacing[a] = norm(lattice_.vectors[a]) / size[a];
    }
    const double points = 1.0 * size[0] * size[1] * size[2];
    if (points > kMaxGridPoints) return false;
    grids_.push_back({size, make_grid_axes(lattice_, size), costs_.get_grid_cost(points)});
    for (int a = 0; a < 3; ++a) size_indices_[a] += spacing[a] > 0.97 * std::ranges::max(spacing) ? 1 : 0;
    return true;
}

}  // namespace ewaldine
