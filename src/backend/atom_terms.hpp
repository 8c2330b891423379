// The per-atom arithmetic before and after the pair kernels, which all devices share.
#pragma once

#include "backend/stage_args.hpp"

namespace ewaldine {

/// An atom's force and potential from the pair and exclusion terms. They are buffered until the input is validated.
template <class Real>
struct alignas(16) RealSpaceOutput {
    std::array<Real, 3> force;
    Real potential;
};

/// Overwrites an atom's outputs with its exclusion term, and adds that to `total`.
template <class Real>
EWALDINE_HD void write_exclusion_term(const PairArgs& args, const ExclusionTerm& term, double charge, int atom,
                                      RealSpaceOutput<Real>* direct, EnergySum& total) {
    total.add_atom_energy(charge, term.potential, term.virial);
    if (args.direct_virials != nullptr) {
        for (int c = 0; c < 6; ++c) args.direct_virials[atom][c] = args.coulomb_constant * charge * term.virial[c] / 2;
    }
    if (args.has_atom_outputs) {
        const Vector force = scaled(term.field, args.coulomb_constant * charge);
        direct[atom] = {{static_cast<Real>(force[0]), static_cast<Real>(force[1]), static_cast<Real>(force[2])},
                        static_cast<Real>(args.coulomb_constant * term.potential)};
    }
}

/// Checks one atom, and adds its charge and its exclusion term. `direct` is used if PairArgs::has_atom_outputs.
template <class Real>
EWALDINE_HD PackedError visit_atom(const PairArgs& args, const RealSpaceSplit& split, const ExclusionListView& partners,
                                   int atom, RealSpaceOutput<Real>* direct, AtomSum& sum) {
    const double charge = load(args.atoms.charges, atom);
    // Spreading checks the positions too, so terms that need none do not read them.
    const bool is_position_valid =
        (has(args.terms, Terms::Mesh) && !has(args.terms, Terms::Pairs | Terms::Exclusions)) ||
        is_usable_position(args.reduced_lattice.get_reference().fractional(load_vector(args.atoms.positions, atom)));
    const PackedError error = get_atom_error(atom, is_position_valid, is_usable_charge(charge));
    sum.charge += charge;
    sum.square_charge += square(charge);
    if (!has(args.terms, Terms::Pairs | Terms::Exclusions)) return error;

    const ExclusionTerm term =
        compute_exclusion_term(args.atoms, has(args.terms, Terms::Exclusions) ? partners : ExclusionListView{},
                               args.perturbation_mask, args.reduced_lattice.get_reference(), split, atom);
    write_exclusion_term(args, term, charge, atom, direct, sum.exclusions);
    return error < term.error ? error : term.error;
}

/// What a cluster kernel sums for one atom, in the kernels' unit of length.
template <class T>
struct PairSum {
    std::array<T, 3> field{};
    T potential = 0;
    Symmetric<T> virial{};
};

/// Where the pair kernels' sums go.
template <class Real>
struct PairResults {
    double coulomb_constant;
    double potential_unit;
    double field_unit;
    RealSpaceOutput<Real>* direct;  ///< Either may be null.
    Symmetric<double>* virials;

    PairResults(const PairArgs& args, double unit, RealSpaceOutput<Real>* direct_outputs)
        : coulomb_constant(args.coulomb_constant),
          potential_unit(compute_bare_term(args.dispersion, 1 / unit).potential),
          field_unit(potential_unit / unit),
          direct(direct_outputs),
          virials(args.direct_virials) {}

    /// Converts an atom's sum to the caller's units, and adds it to its outputs and to the total.
    EWALDINE_HD void add(int atom, double charge, const PairSum<double>& sum, EnergySum& total) const {
        total.add_atom_energy(charge * potential_unit, sum.potential, sum.virial);
        for (int c = 0; c < 6 && virials != nullptr; ++c)
            virials[atom][c] += coulomb_constant * charge * potential_unit * sum.virial[c] / 2;
        if (direct == nullptr) return;
        const double to_force = coulomb_constant * charge * field_unit;
        RealSpaceOutput<Real> outputs = direct[atom];
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) outputs.force[c] += static_cast<Real>(to_force * sum.field[c]);
        outputs.potential += static_cast<Real>(coulomb_constant * potential_unit * sum.potential);
        direct[atom] = outputs;
    }
};

/// Writes all of an atom's terms but the mesh, or NaN if `valid` is. `direct` may be null.
template <class Real>
EWALDINE_HD void write_atom(const AtomOutputArgs& args, double charge_density, const RealSpaceOutput<Real>* direct,
                            Real valid, int atom) {
    if (valid != 1) return args.outputs.write<Real>(atom, {valid, valid, valid}, valid);
    RealSpaceOutput<Real> sum = direct != nullptr ? direct[atom] : RealSpaceOutput<Real>{};
    if (args.added_forces != nullptr) {
        const RealSpaceOutput<Real> added = static_cast<const RealSpaceOutput<Real>*>(args.added_forces)[atom];
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) sum.force[c] += added.force[c];
    }
    if (args.outputs.potentials.data != nullptr) {
        sum.potential += static_cast<Real>(args.uniform.self * load_charge(args.charges, atom) +
                                           args.uniform.background * charge_density);
    }
    args.outputs.write(atom, sum.force, sum.potential);
}

}  // namespace ewaldine
