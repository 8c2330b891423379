// The constants of a neighbour list that are fixed when it is built.
#pragma once

#include <bit>
#include <cstdint>

#include "backend/bin_grid.hpp"
#include "cpu/runtime/buffer.hpp"

namespace ewaldine::cpu {

/// Up to this many consecutive atoms of a column form a cluster, which has one list of neighbours.
inline constexpr int kClusterSize = 4;

/// A Cartesian coordinate in units of SearchGeometry::quantum, modulo 2^32. The difference of two neighbours'
/// coordinates is exact, and its resolution does not depend on the size of the cell.
using FixedPoint = std::uint32_t;

/// Adding this rounds a double below 2^51 to an integer, which is then in the low bits.
inline constexpr double kIntegerRoundingOffset = 0x1.8p52;

/// Lengths are in the caller's units.
class SearchGeometry {
public:
    /// `atom_spacing` estimates the distance between atoms where they are dense, and affects only speed.
    /// Throws if the cutoff sphere overlaps too many periodic images.
    void configure(const Lattice& reduced_lattice, double cutoff, double skin, double atom_spacing, int atom_count);

    /// The bins of the column at offset (x, y) that are within the radius of bin 0 of the central column.
    [[nodiscard]] BinRange get_neighbour_bins(int x, int y) const { return neighbour_bins_[get_table_index(x, y)]; }

    /// The translation to a periodic image in the cell `vectors`.
    [[nodiscard]] static Vector get_translation(const Matrix& vectors, const Int3& image) {
        return combine({1.0 * image[0], 1.0 * image[1], 1.0 * image[2]}, vectors);
    }

    [[nodiscard]] FixedPoint to_fixed_point(double coordinate) const {
        return static_cast<FixedPoint>(
            std::bit_cast<std::uint64_t>(coordinate * inverse_quantum + kIntegerRoundingOffset));
    }

    Lattice lattice;
    double radius = 0;  ///< The cutoff plus the skin.
    BinGrid grid{};
    std::array<int, 2> column_reach{};  ///< The largest offset of a column within the radius.
    BinRange bin_reach{};               ///< The union of all get_neighbour_bins.
    int max_cluster_bins = 0;           ///< A cluster ends early rather than span more bins, as across a vacuum.
    double quantum = 0;
    double inverse_quantum = 0;

private:
    [[nodiscard]] int get_table_index(int x, int y) const {
        return (x + column_reach[0]) * (2 * column_reach[1] + 1) + y + column_reach[1];
    }
    void list_neighbour_bins();
    void choose_quantum();

    Buffer<BinRange> neighbour_bins_;
};

/// The least distance between two images of one atom. The basis must be reduced.
inline double get_shortest_vector(const Lattice& lattice) {
    return std::min({norm(lattice.vectors[0]), norm(lattice.vectors[1]), norm(lattice.vectors[2])});
}

}  // namespace ewaldine::cpu
