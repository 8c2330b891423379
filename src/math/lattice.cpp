#include "math/lattice.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/limits.hpp"

namespace ewaldine {

Cell::Cell(const Matrix& vectors, const std::array<bool, 3>& periodic) : vectors_(vectors) {
    require(std::ranges::count(periodic, true) >= 2, "the cell must be periodic along two or three axes, not along ",
            std::ranges::count(periodic, true));
    for (int a = 0; a < 3; ++a) {
        require(std::isfinite(dot(vectors[a], vectors[a])), "cell vector ", a, " is not finite");
        require(norm(vectors[a]) > 0 || !periodic[a], "cell vector ", a, " is zero; each periodic axis needs a vector");
        if (!periodic[a]) open_axis_ = a;
    }
    if (open_axis_) {
        require(spans_volume(pad_slab_vectors(vectors, *open_axis_, 1)),
                "the cell is flat: its two periodic vectors span no area");
        return;
    }
    require(spans_volume(vectors), "the cell is flat: its three vectors span no volume");
    const Matrix reduced_lattice = multiply(compute_reduction_transform(vectors), vectors);
    const auto [shortest, longest] =
        std::minmax({norm(reduced_lattice[0]), norm(reduced_lattice[1]), norm(reduced_lattice[2])});
    if (longest > kMaxAspectRatio * shortest) {
        fail(ErrorCode::LimitExceeded, "the cell is nearly flat: the aspect ratio of its reduced basis is ",
             longest / shortest, ", and the limit is ", kMaxAspectRatio);
    }
}

double Cell::volume() const { return std::abs(determinant(vectors_)); }

Lattice reduce_lattice(const Cell& cell) {
    return Lattice(multiply(compute_reduction_transform(cell.vectors()), cell.vectors()));
}

}  // namespace ewaldine
