// The geometry of a periodic lattice.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/portable.hpp"
#include "ewaldine/cell.hpp"

namespace ewaldine {

EWALDINE_HD double dot(const Vector& a, const Vector& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
EWALDINE_HD double norm(const Vector& a) { return std::sqrt(dot(a, a)); }
EWALDINE_HD Vector minus(const Vector& a, const Vector& b) { return {a[0] - b[0], a[1] - b[1], a[2] - b[2]}; }
EWALDINE_HD Vector scaled(const Vector& a, double factor) { return {a[0] * factor, a[1] * factor, a[2] * factor}; }

EWALDINE_HD Vector cross(const Vector& a, const Vector& b) {
    return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

EWALDINE_HD double determinant(const Matrix& m) { return dot(m[0], cross(m[1], m[2])); }

/// The sum of the rows, each times its weight.
EWALDINE_HD Vector combine(const Vector& weights, const Matrix& rows) {
    Vector sum{};
    EWALDINE_UNROLL
    for (int c = 0; c < 3; ++c) sum[c] = weights[0] * rows[0][c] + weights[1] * rows[1][c] + weights[2] * rows[2][c];
    return sum;
}

EWALDINE_HD Matrix multiply(const Matrix& a, const Matrix& b) {
    return {combine(a[0], b), combine(a[1], b), combine(a[2], b)};
}

/// One basis of a lattice, with its dual.
struct Lattice {
    Matrix vectors{};
    Matrix reciprocal{};  ///< reciprocal[a] . vectors[b] is 1 where a = b, and 0 elsewhere.
    double volume = 0;

    Lattice() = default;
    EWALDINE_HD explicit Lattice(const Matrix& basis) : vectors(basis) {
        const double signed_volume = determinant(basis);
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a) {
            reciprocal[a] = scaled(cross(basis[(a + 1) % 3], basis[(a + 2) % 3]), 1 / signed_volume);
        }
        volume = std::abs(signed_volume);
    }

    [[nodiscard]] EWALDINE_HD Vector fractional(const Vector& r) const {
        return {dot(reciprocal[0], r), dot(reciprocal[1], r), dot(reciprocal[2], r)};
    }
    [[nodiscard]] EWALDINE_HD Vector cartesian(const Vector& fraction) const { return combine(fraction, vectors); }
    /// The distance between the two faces that `axis` intersects.
    [[nodiscard]] EWALDINE_HD double height(int axis) const { return 1 / norm(reciprocal[axis]); }
};

/// A basis: `*on_device`, written by an earlier kernel, or a value from the host if that is null.
struct LatticeSource {
    Lattice given;
    const Lattice* on_device;

    [[nodiscard]] EWALDINE_HD Lattice get() const {
        if (on_device != nullptr) return *on_device;
        return given;
    }
    /// The same without a copy. In a kernel, this object must be a __grid_constant__ parameter.
    [[nodiscard]] EWALDINE_HD const Lattice& get_reference() const { return on_device != nullptr ? *on_device : given; }
};

/// The unit normal of a slab's plane.
EWALDINE_HD Vector get_plane_normal(const Matrix& vectors, int open_axis) {
    const Vector normal = cross(vectors[(open_axis + 1) % 3], vectors[(open_axis + 2) % 3]);
    return scaled(normal, 1 / norm(normal));
}

/// Returns `vectors` with the one along `open_axis` replaced by the plane's normal times `height`.
EWALDINE_HD Matrix pad_slab_vectors(Matrix vectors, int open_axis, double height) {
    vectors[open_axis] = scaled(get_plane_normal(vectors, open_axis), height);
    return vectors;
}

/// The 26 neighbouring points of a lattice, one of each opposite pair.
inline constexpr int kDirections = 13;

/// The lattice coordinates, each -1, 0 or 1, for a `direction` below kDirections.
EWALDINE_HD Vector get_neighbour_direction(int direction) {
    const int code = kDirections + 1 + direction;
    const Int3 digits{code / 9, code / 3 % 3, code % 3};
    return {digits[0] - 1.0, digits[1] - 1.0, digits[2] - 1.0};
}

/// The shortest periodic image of r. The basis must be reduced. Opposite vectors get opposite images, even in a tie.
EWALDINE_HD Vector get_nearest_image(const Lattice& lattice, const Vector& r) {
    const Matrix& v = lattice.vectors;
    const double inradius_squared = std::min(dot(v[0], v[0]), std::min(dot(v[1], v[1]), dot(v[2], v[2]))) / 4;
    if (dot(r, r) < inradius_squared) return r;
    const Vector s = lattice.fractional(r);
    Vector best = minus(r, lattice.cartesian({std::rint(s[0]), std::rint(s[1]), std::rint(s[2])}));
    if (dot(best, best) <= inradius_squared) return best;
    // In a reduced basis, a vector that none of the 13 pairs of neighbouring lattice points shortens is the shortest.
    for (bool shortened = true; shortened;) {
        shortened = false;
        for (int direction = 0; direction < kDirections; ++direction) {
            const Vector step = lattice.cartesian(get_neighbour_direction(direction));
            const double projection = dot(best, step) / dot(step, step);
            if (std::abs(projection) > 0.5 + 1e-12) {
                best = minus(best, scaled(step, std::rint(projection)));
                shortened = true;
            }
        }
    }
    return best;
}

/// The integer matrix that turns the cell's vectors into a Minkowski-reduced basis of the same lattice.
/// A basis that is already reduced keeps its vectors and their order.
EWALDINE_HD Matrix compute_reduction_transform(const Matrix& vectors, double tie_tolerance = 1e-6) {
    Matrix transform{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
    Matrix basis = vectors;
    for (bool shortened = true; shortened;) {
        shortened = false;
        for (int i = 0; i < 3; ++i) {
            const int j = (i + 1) % 3;
            const int k = (i + 2) % 3;
            for (int trial = 0; trial < 4; ++trial) {
                Vector weights{};
                weights[j] = trial == 1 ? 0 : 1;
                weights[k] = trial == 0 ? 0 : trial == 3 ? -1 : 1;
                const Vector step = combine(weights, basis);
                const double projection = dot(basis[i], step) / dot(step, step);
                // Dodecahedra and octahedra have exact ties, which rounding error must not break.
                if (std::abs(projection) <= 0.5 + tie_tolerance) continue;
                transform[i] = minus(transform[i], scaled(combine(weights, transform), std::rint(projection)));
                basis[i] = minus(basis[i], scaled(step, std::rint(projection)));
                shortened = true;
            }
        }
    }
    return transform;
}

/// Returns the Minkowski-reduced basis of the cell's lattice.
Lattice reduce_lattice(const Cell& cell);

/// A bound on the relative change of any length when one basis deforms into the other. Rotation does not count.
EWALDINE_HD double bound_strain(const Matrix& from, const Matrix& to) {
    // Row c is the image of Cartesian axis c. Gershgorin's circles bound its metric's eigenvalues.
    const Lattice lattice(from);
    Matrix deformed{};
    for (int c = 0; c < 3; ++c) {
        Vector axis{};
        axis[c] = 1;
        deformed[c] = combine(lattice.fractional(axis), to);
    }
    double strain = 0;
    for (int c = 0; c < 3; ++c) {
        const double centre = dot(deformed[c], deformed[c]);
        const double radius =
            std::abs(dot(deformed[c], deformed[(c + 1) % 3])) + std::abs(dot(deformed[c], deformed[(c + 2) % 3]));
        strain = std::fmax(strain,
                           std::fmax(std::sqrt(centre + radius) - 1, 1 - std::sqrt(std::fmax(0.0, centre - radius))));
    }
    return strain;
}

/// Whether the vectors are linearly independent, beyond the rounding error of single precision. False for NaN.
EWALDINE_HD bool spans_volume(const Matrix& vectors) {
    return std::abs(determinant(vectors)) > 2e-7 * norm(vectors[0]) * norm(vectors[1]) * norm(vectors[2]);
}

}  // namespace ewaldine
