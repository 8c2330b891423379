#pragma once

#include <deque>

#include "parameters/cost_model.hpp"
#include "parameters/error_model.hpp"

namespace ewaldine {

struct Grid {
    Int3 size;
    GridAxes axes;
    double cost;
};

/// A lazy sequence of FFT-friendly grids of increasing size. Each step refines the coarsest axes.
class GridSizeSequence {
public:
    GridSizeSequence(const Lattice& lattice, const CostModel& costs) : lattice_(lattice), costs_(costs) {}

    /// Returns null beyond the size limit. The pointer stays valid for the sequence's lifetime.
    const Grid* at(std::size_t grid_index) {
        while (grid_index >= grids_.size()) {
            if (!append_next_grid()) return nullptr;
        }
        return &grids_[grid_index];
    }

private:
    bool append_next_grid();

    Lattice lattice_;
    CostModel costs_;
    std::array<std::size_t, 3> size_indices_{};
    std::deque<Grid> grids_;
};

}  // namespace ewaldine
