// A slab as a periodic cell with vacuum padding along its open axis.
//
// The Coulomb kernel is truncated at half that cell's height, so periodic images along that axis do not interact.
// Dispersion has no such kernel in closed form, but decays fast enough for a gap to suffice.
#pragma once

#include "ewaldine/parameters.hpp"
#include "parameters/system_statistics.hpp"

namespace ewaldine {

/// Returns `cell`, padded if it is a slab. Throws unless the cell and the slab agree on the open axis.
Cell make_periodic_cell(const Cell& cell, const std::optional<Slab>& slab);

/// The range of some points' distances from a plane through the origin.
struct Extent {
    double low = HUGE_VAL;
    double high = -HUGE_VAL;

    /// Extends the range to include `points`, which are in host memory. Non-finite points are skipped.
    void add(const ConstView& points, const Vector& normal);
    [[nodiscard]] double thickness() const { return std::max(high - low, 0.0); }
};

/// Returns `extent` plus a margin for the atoms' motion.
inline double get_default_thickness(const SystemStatistics& statistics, double extent) {
    return 1.05 * extent + statistics.spacing();
}

/// Returns a padded height that is sufficient for `cutoff`, with a margin for tuning to lengthen it.
double compute_slab_height(const SystemStatistics& statistics, const Cell& cell, double thickness, double cutoff,
                           double tolerance);

}  // namespace ewaldine
