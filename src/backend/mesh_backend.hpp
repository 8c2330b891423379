// The mesh term on one device.
#pragma once

#include <vector>

#include "backend/stage_args.hpp"
#include "ewaldine/stages.hpp"

namespace ewaldine {

enum class MeshExtent {
    Whole,
    Patch  ///< Part of a distributed grid, on which neither FFTs nor the solve may be called.
};

/// The steps of a convolution other than the solve. Between the first and the last, grids have their public layout.
enum class GridStep { LoadChargeGrid, ForwardFft, InverseFft, StorePotentialGrid };

/// A convolution as calls of run_step(GridStep) and solve().
template <class RunStep, class Solve>
void convolve_stepwise(const ConvolveArgs& args, const RunStep& run_step, const Solve& solve) {
    run_step(GridStep::LoadChargeGrid);
    run_step(GridStep::ForwardFft);
    solve();
    if (!args.needs_potential) return;
    run_step(GridStep::InverseFft);
    run_step(GridStep::StorePotentialGrid);
}

/// Atoms as a grid holds them, in the caller's order. Positions are fractions of the grid's axes.
struct SpreadAtoms {
    std::vector<Vector> fractions;
    std::vector<double> charges;
};

/// Owns the grids and tables of one set of parameters, and the sorted atoms of the last `spread`.
/// Call the stages only within DeviceQueue::run of the queue that created it, or of a sibling. They may be
/// asynchronous, and report invalid atoms either by throwing or through DeviceQueue::wait.
class MeshBackend {
public:
    virtual ~MeshBackend() = default;

    /// Validates and sorts the atoms, and spreads their charges. Without atoms the charge grid is zero.
    virtual void spread(const SpreadArgs& args) = 0;
    /// Restores the charge grid of the last `spread`, whose arguments these are, for another convolution.
    virtual void restore_charge_grid(const SpreadArgs& args) { spread(args); }
    /// Turns the charge grid into the potential grid. Equal to the four GridSteps with `solve` between the FFTs.
    virtual void convolve(const ConvolveArgs& args) = 0;
    /// Interpolates forces and potentials at the atoms of the last `spread`.
    virtual void gather(const GatherArgs& args) = 0;
    /// Interpolates fields and potentials at `positions`, which must be valid. The sorted atoms are preserved.
    virtual void gather_at_probes(const ConstView& positions, const GatherArgs& args) = 0;

    /// Neither FFT is normalised, and each may overwrite its input.
    virtual void run_step(GridStep step) = 0;
    /// Multiplies the Fourier grid by the influence function.
    virtual void solve(const ConvolveArgs& args) = 0;

    // These may also be called outside `run`.

    /// Discards the order of the atoms that earlier calls left, in stream order.
    virtual void reset_sort() {}
    /// The view is valid for this object's lifetime.
    virtual GridView get_grid(GridKind kind) = 0;
    /// Blocks.
    [[nodiscard]] virtual std::size_t get_sort_count() const = 0;
    /// The atoms of the last `spread` that ran, in a call or a graph. Blocks. Empty on a synchronous device.
    [[nodiscard]] virtual SpreadAtoms download_spread_atoms() const { return {}; }
};

inline std::ptrdiff_t get_element_bytes(const GridView& grid) {
    return get_element_bytes(grid.precision) * (grid.kind == GridKind::Fourier ? 2 : 1);
}

}  // namespace ewaldine
