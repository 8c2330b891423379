// The launches of spreading and gathering.
#pragma once

#include "cuda/mesh/mesh_call.hpp"
#include "cuda/mesh/tiling.hpp"
#include "math/window.hpp"

namespace ewaldine::cuda {

/// The tiling and sorted atoms that spreading and gathering share.
template <class Real>
struct MeshView {
    Tiling tiling;
    TiledAtoms<Real> tiled;
};

/// Sorts the atoms if they need it, and adds their charge to the grid.
template <class Real>
void spread(const SpreadCall& call, const MeshView<Real>& mesh, const WindowTable& window, double* charge_grid);

/// At least one kernel must have run since `spread`.
template <class Real>
void gather(const GatherCall& call, const MeshView<Real>& mesh, const WindowTable& window, const Real* potential_grid);

/// Probes are not sorted.
template <class Real>
void gather_at_probes(const GatherCall& call, const ConstView& positions, const MeshView<Real>& mesh,
                      const WindowTable& window, const Real* potential_grid);

}  // namespace ewaldine::cuda
