// The two passes over the atoms in the caller's order, at the start and end of a call.
#pragma once

#include "backend/atom_terms.hpp"
#include "cuda/runtime/grid_sum.hpp"
#include "cuda/runtime/kernel_status.hpp"

namespace ewaldine::cuda {

/// `sum` and `error` are device addresses.
template <class Real>
void compute_atom_terms(const Context& context, const PairArgs& args, const RealSpaceSplit& split,
                        const ExclusionListView& exclusions, RealSpaceOutput<Real>* direct,
                        GridSumBuffers<AtomSum>& buffers, AtomSum* sum, PackedError* error);

template <class Real>
void write_atom_outputs(const Context& context, const AtomOutputArgs& args, const RealSpaceOutput<Real>* direct,
                        const KernelStatusRef& status_ref);

}  // namespace ewaldine::cuda
