#pragma once

#include <array>
#include <optional>

#include "ewaldine/export.h"

namespace ewaldine {

using Vector = std::array<double, 3>;
using Matrix = std::array<Vector, 3>;

/// A periodic lattice, given as three row vectors. It may be skewed or left-handed.
class EWALDINE_API Cell {
public:
    /// Throws if an entry is not finite, or if the vectors span no volume.
    /// In a slab one axis is not periodic. Its vector then has no effect on the sum, and may be zero.
    explicit Cell(const Matrix& vectors, const std::array<bool, 3>& periodic = {true, true, true});
    static Cell box(double x, double y, double z) { return Cell({{{x, 0, 0}, {0, y, 0}, {0, 0, z}}}); }
    static Cell cube(double edge) { return box(edge, edge, edge); }

    [[nodiscard]] const Matrix& vectors() const { return vectors_; }
    [[nodiscard]] std::array<bool, 3> periodic() const { return {open_axis_ != 0, open_axis_ != 1, open_axis_ != 2}; }
    [[nodiscard]] std::optional<int> open_axis() const { return open_axis_; }
    [[nodiscard]] double volume() const;
    bool operator==(const Cell&) const = default;

private:
    Matrix vectors_;
    std::optional<int> open_axis_;
};

}  // namespace ewaldine
