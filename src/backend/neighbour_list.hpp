// What all devices' neighbour lists share: when a list is still valid, and how a plan controls one.
//
// A list holds the pairs that were within `radius`, a cutoff plus a skin, when it was built. Each atom's reference
// position is kept as fractions of the reduced lattice, so it follows the cell under a barostat.
#pragma once

#include <cstddef>

#include "math/lattice.hpp"

namespace ewaldine {

/// How far each atom may be from its reference position, at the nearest image and in the cell `vectors`, before a
/// pair that is not in the list could be within `cutoff`. It is negative if the strain alone invalidates the list.
EWALDINE_HD double get_max_displacement(const Matrix& build_vectors, double radius, const Matrix& vectors,
                                        double cutoff) {
    bool is_same_cell = true;
    EWALDINE_UNROLL
    for (int a = 0; a < 3; ++a) {
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) is_same_cell &= build_vectors[a][c] == vectors[a][c];
    }
    return (radius * (1 - (is_same_cell ? 0 : bound_strain(build_vectors, vectors))) - cutoff) / 2;
}

/// The functions of a neighbour list that may be called at any time.
class NeighbourListControl {
public:
    /// Discards all that earlier calls left, in stream order, so that later results equal those of a new plan.
    virtual void reset() = 0;
    /// Blocks.
    [[nodiscard]] virtual std::size_t get_build_count() const = 0;
    /// Lets later calls use more memory, if the last one's list overflowed. The queue must be idle.
    virtual void grow_if_overflowed() {}

protected:
    ~NeighbourListControl() = default;
};

}  // namespace ewaldine
