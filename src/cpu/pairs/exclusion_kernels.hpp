// visit_atom for a range of atoms, with the exclusion term vectorised over their partners.
#pragma once

#include "backend/atom_terms.hpp"
#include "cpu/runtime/targets.hpp"

namespace ewaldine::cpu {

template <class Real>
struct AtomTermTask {
    const PairArgs& args;
    const RealSpaceSplit& split;
    ExclusionListView exclusions;  ///< Empty without the exclusion term.
    RealSpaceOutput<Real>* direct;
};

/// Visits atoms [begin, end), and returns their minimum error. The virial is summed only if it is requested.
template <class Real>
using AtomTermKernel = PackedError (*)(const AtomTermTask<Real>& task, int begin, int end, AtomSum& sum);

BothPrecisions<AtomTermKernel> get_atom_term_kernels();

}  // namespace ewaldine::cpu
