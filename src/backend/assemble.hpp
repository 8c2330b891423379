// From a back end's sums to the energies and virial that a call requested.
#pragma once

#include "backend/compute_args.hpp"

namespace ewaldine {

EWALDINE_HD Matrix to_matrix(const Symmetric<double>& s) {
    return {{{s[0], s[3], s[4]}, {s[3], s[1], s[5]}, {s[4], s[5], s[2]}}};
}

/// Strain changes each mode's energy through the volume, and through its wave vector.
EWALDINE_HD Matrix mesh_virial(const EnergySum& mesh, const Lattice& lattice, double length) {
    const Matrix stretched = multiply(to_matrix(mesh.virial), lattice.reciprocal);
    Matrix virial{};
    for (int c = 0; c < 3; ++c) {
        const Vector column{lattice.reciprocal[0][c], lattice.reciprocal[1][c], lattice.reciprocal[2][c]};
        virial[c] = scaled(combine(column, stretched), square(2 * kPi * length));
        virial[c][c] += mesh.energy;
    }
    return virial;
}

EWALDINE_HD const Lattice& lattice_in_use(const ComputeArgs& args, const Sums& sums) {
    return args.device_cell.vectors.data != nullptr ? sums.device_lattice : args.grid_lattice;
}

/// The background's virial over its energy. A slab's grows with the height at which its kernel is cut off.
EWALDINE_HD double background_virial(const MeshKernel& kernel, const Lattice& lattice, int a, int b) {
    if (kernel.cut_axis < 0) return a == b ? 1 : 0;
    const Vector& across = lattice.vectors[kernel.cut_axis];
    return (a == b ? 1 : 0) - 2 * across[a] * across[b] / dot(across, across);
}

EWALDINE_HD double square_net_charge(const ComputeArgs& args, const Sums& sums) {
    return args.states.weights.empty() ? square(sums.atoms.charge) : sums.square_net_charge;
}

/// Adds those of a pass's sums that belong to the terms. The others may be stale.
EWALDINE_HD void add_sums(Sums& total, const Sums& pass, Terms terms, double weight) {
    if (has(terms, Terms::Mesh)) total.mesh.add(pass.mesh, weight);
    if (has(terms, Terms::Pairs)) total.pairs.add(pass.pairs, weight);
    if (has(terms, Terms::Exclusions)) total.atoms.exclusions.add(pass.atoms.exclusions, weight);
    if (has(terms, Terms::Self)) total.atoms.square_charge += weight * pass.atoms.square_charge;
}

EWALDINE_HD Result assemble(const ComputeArgs& args, const Sums& sums) {
    if (!args.has_sums()) return {};
    Sums selected;
    add_sums(selected, sums, args.terms, 1);
    const EnergySum& mesh = selected.mesh;
    const EnergySum& pairs = selected.pairs;
    const EnergySum& exclusions = selected.atoms.exclusions;
    const Lattice& lattice = lattice_in_use(args, sums);
    const double k = args.coulomb_constant;
    TermEnergies terms{.mesh = k * mesh.energy, .pairs = k * pairs.energy, .exclusions = k * exclusions.energy};
    if (has(args.terms, Terms::Self)) terms.self = args.uniform.self * sums.atoms.square_charge / 2;
    if (has(args.terms, Terms::Background)) {
        terms.background = args.uniform.background * square_net_charge(args, sums) / (2 * lattice.volume);
    }

    const LennardJonesSums lennard_jones = args.has_lennard_jones() ? sums.lennard_jones : LennardJonesSums{};
    const EnergySum lennard_jones_total = lennard_jones.get_total();

    Result result;
    if (args.energy) {
        result.terms = terms;
        result.energy =
            terms.mesh + terms.pairs + terms.self + terms.exclusions + terms.background + lennard_jones_total.energy;
        result.lennard_jones = {lennard_jones.pairs.energy, lennard_jones.listed.energy,
                                lennard_jones.long_range.energy};
    }
    if (args.virial) {
        const Matrix from_mesh = mesh_virial(mesh, lattice, args.kernel.length);
        const Matrix direct = to_matrix((EnergySum(pairs) += exclusions).virial);
        const Matrix from_lennard_jones = to_matrix(lennard_jones_total.virial);
        for (int a = 0; a < 3; ++a) {
            for (int b = 0; b <= a; ++b) {
                result.virial[a][b] = result.virial[b][a] =
                    k * (from_mesh[a][b] + direct[a][b]) +
                    terms.background * background_virial(args.kernel, lattice, a, b) + from_lennard_jones[a][b];
            }
        }
    }
    return result;
}

}  // namespace ewaldine
