// Periodic images by direct enumeration, in a cell or a slab.
#pragma once

#include <algorithm>
#include <cmath>

#include "support/system.hpp"

namespace ewaldine::test {

inline Vector column(const Matrix& m, int c) { return {m[0][c], m[1][c], m[2][c]}; }

/// Every periodic image of a separation that is shorter than a radius.
class Images {
public:
    Images(const Matrix& cell, double radius) : cell_(cell), to_fraction_(inverse(cell)), radius_(radius) {
        for (int a = 0; a < 3; ++a) range_[a] = radius * length(column(to_fraction_, a));
    }

    template <class Visit>
    void for_each(const Vector& r, const Visit& visit) const {
        std::array<int, 3> low{};
        std::array<int, 3> high{};
        for (int a = 0; a < 3; ++a) {
            const double s = r[0] * to_fraction_[0][a] + r[1] * to_fraction_[1][a] + r[2] * to_fraction_[2][a];
            low[a] = static_cast<int>(std::ceil(s - range_[a]));
            high[a] = static_cast<int>(std::floor(s + range_[a]));
        }
        for (int x = low[0]; x <= high[0]; ++x) {
            for (int y = low[1]; y <= high[1]; ++y) {
                for (int z = low[2]; z <= high[2]; ++z) {
                    Vector image{};
                    for (int c = 0; c < 3; ++c) image[c] = r[c] - (x * cell_[0][c] + y * cell_[1][c] + z * cell_[2][c]);
                    const double r2 = image[0] * image[0] + image[1] * image[1] + image[2] * image[2];
                    if (r2 < radius_ * radius_) visit(image, std::sqrt(r2));
                }
            }
        }
    }

private:
    Matrix cell_;
    Matrix to_fraction_;
    double radius_;
    Vector range_{};
};

inline Vector find_nearest_image(const Matrix& cell, const Vector& r) {
    Vector best = r;
    Images(cell, std::min(length(r) * (1 + 1e-9), length(cell[0]) + length(cell[1]) + length(cell[2])))
        .for_each(r, [&](const Vector& image, double) {
            if (length(image) < length(best)) best = image;
        });
    return best;
}

/// A slab in a periodic cell, whose copies are further away than `gap`. Other systems are unchanged.
struct Enclosed {
    Enclosed(const System& source, double gap) : system(source) {
        const int axis = source.open_axis;
        if (axis < 0) return;
        system.cell[axis] = {1, 0, 0};
        for (const Vector& trial : {Vector{0, 1, 0}, Vector{0, 0, 1}}) {
            Matrix other = system.cell;
            other[axis] = trial;
            if (std::abs(get_volume(other)) > std::abs(get_volume(system.cell))) system.cell = other;
        }
        normal = column(inverse(system.cell), axis);
        area = std::abs(get_volume(system.cell)) * length(normal);
        normal = 1 / length(normal) * normal;
        const auto [low, high] =
            std::ranges::minmax(source.positions, {}, [&](const Vector& r) { return inner(r, normal); });
        thickness = inner(high - low, normal);
        system.cell[axis] = (3 * thickness + gap) * normal;
    }

    static double get_volume(const Matrix& m) {
        double sum = 0;
        for (int c = 0; c < 3; ++c)
            sum += m[0][c] * (m[1][(c + 1) % 3] * m[2][(c + 2) % 3] - m[1][(c + 2) % 3] * m[2][(c + 1) % 3]);
        return sum;
    }

    System system;
    Vector normal{};
    double area = 0;
    double thickness = 0;
};

}  // namespace ewaldine::test
