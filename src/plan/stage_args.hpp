// Selects each stage's arguments from those of a call.
#pragma once

#include "backend/compute_args.hpp"

namespace ewaldine {

inline LatticeSource get_grid_lattice(const ComputeArgs& args, const PassState& pass) {
    return {args.grid_lattice, pass.device_lattice};
}

/// Whether the pair or exclusion term contributes to per-atom outputs.
inline bool has_real_space_outputs(const ComputeArgs& args) {
    return has(args.terms, Terms::Pairs | Terms::Exclusions) && args.outputs.any();
}

/// Whether a pass needs the net charge, or another sum over the atoms.
inline bool needs_atom_sums(const ComputeArgs& args) {
    return args.has_sums() ||
           any_output(args, [&](const View& view) { return view.data != nullptr && &view != &args.outputs.forces; });
}

inline SpreadArgs make_spread_args(const ComputeArgs& args, const PassState& pass) {
    return {args.atoms, args.count, get_grid_lattice(args, pass), pass.same_positions};
}

inline ConvolveArgs make_convolve_args(const ComputeArgs& args, const PassState& pass) {
    return {.lattice = get_grid_lattice(args, pass),
            .kernel = args.kernel,
            .sums = args.has_sums() ? pass.sums : nullptr,
            .virial = args.virial,
            .needs_potential =
                args.outputs.any() || args.has_probe_outputs() || args.potential_grid.values.data != nullptr};
}

inline GatherArgs make_gather_args(const ComputeArgs& args, const PassState& pass) {
    return {get_grid_lattice(args, pass), args.coulomb_constant, args.outputs};
}

inline PairArgs make_pair_args(const ComputeArgs& args, const PassState& pass) {
    const bool has_potentials = args.outputs.potentials.data != nullptr;
    const bool has_virial = args.virial || pass.direct_virials != nullptr;
    const double binned_atom_count = std::clamp(args.estimated_charged_count, args.count / 32.0, 1.0 * args.count);
    return {.atoms = args.atoms,
            .count = args.count,
            .terms = args.terms,
            .reduced_lattice = {args.reduced_lattice, pass.device_reduced_lattice},
            .skin = args.skin,
            .coulomb_constant = args.coulomb_constant,
            .dispersion = args.kernel.dispersion,
            .atom_spacing = args.atom_spacing,
            .binned_atom_count = static_cast<int>(std::ceil(binned_atom_count)),
            .pair_outputs = has_virial                      ? PairOutputs::Virial
                            : args.energy || has_potentials ? PairOutputs::Potential
                                                            : PairOutputs::Field,
            .has_sums = args.has_sums(),
            .needs_atom_sums = needs_atom_sums(args),
            .has_atom_outputs = has_real_space_outputs(args),
            .has_potentials = has_potentials,
            .sorts_only = args.has_probe_outputs() && !args.outputs.any() && !args.energy && !has_virial,
            .perturbation_mask = pass.perturbation_mask,
            .direct_virials = pass.direct_virials,
            .sums = pass.sums};
}

/// `follows_gather` adds to the mesh term's outputs, whether or not the call accumulates.
inline AtomOutputArgs make_atom_output_args(const ComputeArgs& args, const PassState& pass, bool follows_gather) {
    return {.charges = args.atoms.charges,
            .count = args.count,
            .outputs = {args.outputs.forces, args.outputs.potentials, args.outputs.accumulate || follows_gather},
            .has_buffered_outputs = has_real_space_outputs(args),
            .uniform = args.uniform,
            .lattice = get_grid_lattice(args, pass),
            .sums = pass.sums,
            .added_forces = pass.added_forces};
}

}  // namespace ewaldine
