#pragma once

#include "backend/compute_args.hpp"
#include "plan/cell_history.hpp"

namespace ewaldine {

/// The values derived from a cell, parameters and options, on any device.
struct PlanConfig {
    /// `previous` may be null. Without the pair term, close atoms need no double precision.
    PlanConfig(const Cell& new_cell, const Parameters& requested, const PlanOptions& plan_options,
               const PlanConfig* previous, bool with_pairs = true);

    /// Whether a back end needs no new tables or grids to go from one to the other.
    [[nodiscard]] bool has_same_mesh(const PlanConfig& other) const {
        return same_mesh(parameters, other.parameters) && precision == other.precision;
    }

    static bool same_mesh(const Parameters& a, const Parameters& b) {
        return a.split == b.split && a.window == b.window && a.grid == b.grid && a.slab == b.slab;
    }

    /// Throws if the arrays or the request are invalid. The atoms' arrays may be absent if unused.
    [[nodiscard]] ComputeArgs make_compute_args(const Atoms& atoms, std::size_t count, const Request& request,
                                                bool has_lennard_jones = false) const;

    PlanOptions options;  ///< Without the exclusions and the Lennard-Jones term.
    Cell cell;
    CellHistory history;  ///< Since the parameters were last replaced.
    Parameters parameters;
    Precision precision;
    RealSpaceSplit real_space;
    Lattice grid_basis;
    Lattice reduced_lattice;
};

void validate(const PlanOptions& options);

}  // namespace ewaldine
