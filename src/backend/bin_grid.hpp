// The bins of a neighbour search.
//
// The cell is divided into columns along the third axis of its reduced lattice, and each column into thin bins. Atoms
// that are sorted by bin lie in contiguous runs: one for each column and periodic image that a search visits.
#pragma once

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "math/lattice.hpp"

namespace ewaldine {

/// Where some atoms lie, in bins from the corner of one of them.
struct BinExtent {
    Int3 corner;
    std::array<float, 3> lower;
    std::array<float, 3> upper;
};

struct BinRange {
    int begin;
    int end;
};

/// Columns of about `column_width`, cut into `bins_per_width` bins for each such length. They widen until there are at
/// most `max_bin_count` bins.
inline Int3 choose_bins(const Lattice& lattice, double column_width, int bins_per_width, double max_bin_count) {
    for (double width = column_width;; width *= 1.1) {
        const double x = std::max(1.0, std::round(lattice.height(0) / width));
        const double y = std::max(1.0, std::round(lattice.height(1) / width));
        const double z = std::max(1.0, std::round(bins_per_width * lattice.height(2) / width));
        if (x * y * z <= max_bin_count) return {static_cast<int>(x), static_cast<int>(y), static_cast<int>(z)};
    }
}

/// About how many periodic images of the cell a sphere overlaps.
EWALDINE_HD double count_images(const Lattice& lattice, double radius) {
    return (2 * radius / lattice.height(0) + 1) * (2 * radius / lattice.height(1) + 1) *
           (2 * radius / lattice.height(2) + 1);
}

/// Throws LimitExceeded if a cutoff takes in more than kMaxImages.
inline void require_few_images(const Lattice& lattice, double cutoff) {
    if (const double images = count_images(lattice, cutoff); images > kMaxImages) {
        fail(ErrorCode::LimitExceeded, "the cutoff of ", cutoff, " takes in about ", images,
             " images of this small cell, and the limit is ", kMaxImages);
    }
}

/// Finds the bins within a radius of some atoms. Indices outside the cell stand for periodic images.
struct BinGrid {
    BinGrid() = default;
    EWALDINE_HD BinGrid(const Lattice& lattice, double radius, const Int3& bin_counts) : bins(bin_counts) {
        const Vector& along = lattice.vectors[2];
        Vector inverse_heights{};
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a) {
            inverse_heights[a] = norm(lattice.reciprocal[a]);
            radius_in_bins[a] = static_cast<float>((1 + 1e-5) * radius * inverse_heights[a] * bins[a]);
        }
        const double inverse_length2 = 1 / dot(along, along);
        depth_per_radius = static_cast<float>(radius * std::sqrt(inverse_length2) * bins[2]);
        EWALDINE_UNROLL
        for (int a = 0; a < 2; ++a) {
            depth_per_column[a] = static_cast<float>(-dot(lattice.vectors[a], along) * inverse_length2 * bins[2]) /
                                  static_cast<float>(bins[a]);
            column_width[a] = 1 / radius_in_bins[a];
        }
        const double cosine =
            dot(lattice.reciprocal[0], lattice.reciprocal[1]) / (inverse_heights[0] * inverse_heights[1]);
        obliqueness = 1 / static_cast<float>(1 + std::abs(cosine));
    }

    Int3 bins;
    std::array<float, 3> radius_in_bins;
    /// How the third bin coordinate changes: along a column, for each radius; and straight across, for each column.
    float depth_per_radius;
    std::array<float, 2> depth_per_column;
    std::array<float, 2> column_width;  ///< In radii.
    float obliqueness;                  ///< 1 / (1 + |cosine|) for the angle between the columns' sides.

    [[nodiscard]] EWALDINE_HD int get_column_count() const { return bins[0] * bins[1]; }
    [[nodiscard]] EWALDINE_HD int get_bin_count() const { return get_column_count() * bins[2]; }

    /// The bins along one axis that are within the radius of `extent`.
    [[nodiscard]] EWALDINE_HD BinRange get_axis_range(const BinExtent& extent, int axis) const {
        return cover_interval(extent.corner[axis], extent.lower[axis] - radius_in_bins[axis],
                              extent.upper[axis] + radius_in_bins[axis]);
    }

    /// Likewise within the column (x, y), where the sphere leaves fewer.
    [[nodiscard]] EWALDINE_HD BinRange get_column_range(const BinExtent& extent, int x, int y) const {
        std::array<float, 2> gap2{};
        float low = extent.lower[2];
        float high = extent.upper[2];
        EWALDINE_UNROLL
        for (int a = 0; a < 2; ++a) {
            const auto column = static_cast<float>((a == 0 ? x : y) - extent.corner[a]);
            const float nearest = column - extent.upper[a];
            const float farthest = column + 1 - extent.lower[a];
            gap2[a] = square(std::max(0.0F, std::max(nearest, -farthest) - 1e-3F) * column_width[a]);
            low += std::min(nearest * depth_per_column[a], farthest * depth_per_column[a]);
            high += std::max(nearest * depth_per_column[a], farthest * depth_per_column[a]);
        }
        const float left = 1.0001F - std::max(obliqueness * (gap2[0] + gap2[1]), std::max(gap2[0], gap2[1]));
        if (left < 0) return {0, 0};
        const float along = std::sqrt(left) * depth_per_radius;
        return cover_interval(extent.corner[2], low - along, high + along);
    }

    [[nodiscard]] EWALDINE_HD int get_image(int bin, int axis) const {
        return bin >= 0 && bin < bins[axis] ? 0 : floor_div(bin, bins[axis]);
    }

    /// Of the column in the cell that stands for the column (x, y) of `image`.
    [[nodiscard]] EWALDINE_HD int get_first_bin(int x, int y, const Int3& image) const {
        return ((x - image[0] * bins[0]) * bins[1] + y - image[1] * bins[1]) * bins[2];
    }

    /// The part of a range along a column that lies in one image, in the cell's own bins.
    [[nodiscard]] EWALDINE_HD BinRange clip_to_image(const BinRange& range, int image) const {
        return {std::max(range.begin - image * bins[2], 0), std::min(range.end - image * bins[2], bins[2])};
    }

private:
    static EWALDINE_HD BinRange cover_interval(int corner, float low, float high) {
        const float slack = 1e-3F + 1e-6F * (high - low);
        return {corner + static_cast<int>(std::floor(low - slack)),
                corner + static_cast<int>(std::floor(high + slack)) + 1};
    }
};

}  // namespace ewaldine
