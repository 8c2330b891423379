// The scalar path for pairs whose separation the records do not resolve.
#pragma once

#include "cpu/pairs/pair_term.hpp"

namespace ewaldine::cpu {

/// The squared distance, in cutoffs, below which a pair must take this path. `extent2` is the largest squared distance
/// of a cluster's atoms from its first, and `quantum` the resolution of the records.
template <class Real>
EWALDINE_HD Real get_close_distance_squared(Real extent2, Real quantum) {
    // The first two bounds each keep a separation's error to a few units in the last place, which a dispersion force
    // multiplies by seven. The third exceeds every coincidence distance.
    constexpr Real kMaxExtentRatio = 4;
    const Real bound =
        std::max({extent2 / square(kMaxExtentRatio), square(quantum * Real{0x1p21}), square(Real{0x1p-12})});
    return std::min(bound, Real{1.5});
}

/// Adds the pair of the segment's target `i` and the source `source_index`, from the caller's positions.
template <class Real>
void add_close_pair(const PageTask<Real>& task, const Segment& segment, int i, int source_index, PairTotals& totals);

}  // namespace ewaldine::cpu
