#include "parameters/slab.hpp"

#include <utility>

#include "core/access.hpp"
#include "core/fail.hpp"

namespace ewaldine {

Cell make_periodic_cell(const Cell& cell, const std::optional<Slab>& slab) {
    const std::optional<int> axis = cell.open_axis();
    if (!axis) {
        require(!slab, "the parameters are for a slab, but the cell is periodic along all three axes");
        return cell;
    }
    require(
        slab && slab->axis == *axis, "the cell is open along axis ", *axis,
        ", but the parameters are not for such a slab; choose them for this cell, or set slab.axis and slab.thickness");
    return Cell(pad_slab_vectors(cell.vectors(), *axis, slab->height));
}

void Extent::add(const ConstView& points, const Vector& normal) {
    for (std::ptrdiff_t i = 0; std::cmp_less(i, points.count); ++i) {
        const double distance = dot(load_vector(points, i), normal);
        if (!std::isfinite(distance)) continue;
        low = std::min(low, distance);
        high = std::max(high, distance);
    }
}

double compute_slab_height(const SystemStatistics& statistics, const Cell& cell, double thickness, double cutoff,
                           double tolerance) {
    const double height = 2 * (thickness + 1.25 * cutoff);
    if (statistics.interaction() == Interaction::Coulomb) return height;

    // The periodic images' potential, as planes and, where the cell is wider than the gap, as single points.
    const double d = statistics.spacing();
    const auto atom_count = static_cast<double>(statistics.get_charged_count());
    const double area = std::abs(determinant(pad_slab_vectors(cell.vectors(), cell.open_axis().value_or(0), 1)));
    const double max_error = tolerance / 8;
    const double gap = std::max(std::pow(3.5 * atom_count * square(d) / (area * max_error), 0.25),
                                std::pow(2.1 * atom_count / max_error, 1.0 / 6));
    return std::max(height, thickness + gap * d);
}

}  // namespace ewaldine
