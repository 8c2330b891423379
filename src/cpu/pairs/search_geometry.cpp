#include "cpu/pairs/search_geometry.hpp"

namespace ewaldine::cpu {

namespace {

/// Thinner bins give fewer candidates and a slower sort.
constexpr int kBinsPerColumnWidth = 8;

}  // namespace

void SearchGeometry::configure(const Lattice& reduced_lattice, double cutoff, double skin, double atom_spacing,
                               int atom_count) {
    lattice = reduced_lattice;
    require_few_images(lattice, cutoff);
    // Within this limit, rounding a difference of fractional coordinates identifies an atom's periodic image.
    const double max_skin = std::min({lattice.height(0), lattice.height(1), lattice.height(2)}) / 4;
    radius = cutoff + std::min({skin, max_skin, cutoff / 2});

    const double spacing = std::min(atom_spacing, std::cbrt(lattice.volume / std::max(atom_count, 1)));
    const double max_bin_count = std::min(8.0 * atom_count + 4096, 1e9);
    grid = {lattice, radius, choose_bins(lattice, std::cbrt(kClusterSize) * spacing, kBinsPerColumnWidth, max_bin_count)};
    max_cluster_bins =
        static_cast<int>(std::min(std::max(2.0 * grid.depth_per_radius, 3.0 * kBinsPerColumnWidth), 1.0 * grid.bins[2]));
    list_neighbour_bins();
    choose_quantum();
}

void SearchGeometry::list_neighbour_bins() {
    const BinExtent one_bin{{0, 0, 0}, {0, 0, 0}, {1, 1, 1}};
    column_reach = {grid.get_axis_range(one_bin, 0).end - 1, grid.get_axis_range(one_bin, 1).end - 1};
    neighbour_bins_.reserve(get_table_index(column_reach[0], column_reach[1]) + 1);
    bin_reach = {0, 1};
    for (int x = -column_reach[0]; x <= column_reach[0]; ++x) {
        for (int y = -column_reach[1]; y <= column_reach[1]; ++y) {
            const BinRange bins = neighbour_bins_[get_table_index(x, y)] = grid.get_column_range(one_bin, x, y);
            bin_reach = {std::min(bin_reach.begin, bins.begin), std::max(bin_reach.end, bins.end)};
        }
    }
}

void SearchGeometry::choose_quantum() {
    const Int3 max_offsets{column_reach[0] + 1, column_reach[1] + 1,
                           std::max(-bin_reach.begin, bin_reach.end) + max_cluster_bins};
    double candidate_distance = 0;
    double cell_extent = 0;
    for (int a = 0; a < 3; ++a) {
        candidate_distance += max_offsets[a] * norm(lattice.vectors[a]) / grid.bins[a];
        cell_extent += norm(lattice.vectors[a]);
    }
    // While a list is valid, strain and displacements together lengthen this distance by less than a factor of two.
    quantum = std::max(2 * candidate_distance * 0x1p-31, cell_extent * 0x1p-49);
    inverse_quantum = 1 / quantum;
}

}  // namespace ewaldine::cpu
