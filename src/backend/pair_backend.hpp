// The real-space terms on one device.
#pragma once

#include "backend/stage_args.hpp"

namespace ewaldine {

/// Owns the exclusion list, the neighbour list, and a buffer of each atom's real-space force and potential.
/// Call the stages in the order listed, and only within DeviceQueue::run of the queue that created it, or of a sibling.
/// They may be asynchronous, and report invalid atoms either by throwing or through DeviceQueue::wait.
class PairBackend {
public:
    virtual ~PairBackend() = default;

    /// Call it outside `run`, before any stage.
    virtual void set_split(const RealSpaceSplit& split) = 0;
    /// Replaces the exclusion list, which is initially empty. Changes nothing if it throws.
    virtual void set_exclusions(ExclusionList exclusions) = 0;

    /// Validates the atoms, sums their charges, and initialises the buffer with the exclusion term.
    virtual void compute_atom_terms(const PairArgs& args) = 0;
    /// Rebuilds the neighbour list if it is no longer valid, and adds the pair term to the buffer.
    virtual void compute_pair_term(const PairArgs& args) = 0;
    /// Writes the buffer, plus the self and background terms, to the output arrays.
    virtual void write_atom_outputs(const AtomOutputArgs& args) = 0;
    /// Overwrites the buffer with the pair term at `probes`, from the atoms of the last `compute_pair_term`.
    virtual void compute_pair_term_at_probes(const PairArgs& probes) = 0;

    [[nodiscard]] virtual NeighbourListControl& get_neighbour_list() = 0;
};

}  // namespace ewaldine
