// The per-atom arithmetic before and after the Lennard-Jones pair kernels, which all devices share.
#pragma once

#include "backend/atom_terms.hpp"
#include "backend/lennard_jones_backend.hpp"

namespace ewaldine {

/// Two atoms with a Lennard-Jones term are coincident below this fraction of the cutoff.
inline constexpr double kLennardJonesCoincidence = 1e-4;

/// Where the Lennard-Jones sums go. RealSpaceOutput::potential holds an atom's energy.
template <class Real>
struct LennardJonesResults {
    double energy_unit;
    double cutoff;
    RealSpaceOutput<Real>* buffer;  ///< Either may be null.
    Symmetric<double>* virials;

    /// Converts an atom's sum over its pairs from the model's units, and adds it to `total`. It is added to the atom's
    /// outputs if `accumulate` is true, and replaces them otherwise.
    EWALDINE_HD void write(int atom, const PairSum<double>& sum, bool accumulate, EnergySum& total) const {
        total.add_atom_energy(energy_unit, sum.potential, sum.virial);
        for (int c = 0; c < 6 && virials != nullptr; ++c)
            virials[atom][c] = (accumulate ? virials[atom][c] : 0) + energy_unit * sum.virial[c] / 2;
        if (buffer == nullptr) return;
        RealSpaceOutput<Real> outputs = accumulate ? buffer[atom] : RealSpaceOutput<Real>{};
        const double force_unit = energy_unit / cutoff;
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) outputs.force[c] += static_cast<Real>(force_unit * sum.field[c]);
        outputs.potential += static_cast<Real>(energy_unit * sum.potential / 2);
        buffer[atom] = outputs;
    }
};

/// A ListedPairList in the device's memory.
struct ListedPairView {
    ExclusionListView partners;
    const LennardJonesCoefficients<double>* coefficients;
};

/// Overwrites an atom's outputs with the term of its listed pairs.
template <class Real>
EWALDINE_HD PackedError compute_listed_pairs(const ConstView& positions, const Lattice& reduced_lattice,
                                             const ListedPairView& list, const LennardJonesResults<Real>& results,
                                             int atom, EnergySum& total) {
    PairSum<double> sum;
    PackedError error = kNoError;
    for (int entry = list.partners.begin(atom); entry < list.partners.end(atom); ++entry) {
        const int partner = list.partners.partners[entry];
        const Vector r = scaled(partner_separation(reduced_lattice, positions, atom, partner), 1 / results.cutoff);
        if (dot(r, r) < square(kLennardJonesCoincidence)) {
            error = std::min(error, pack_overlap_error(atom, partner));
            continue;
        }
        const BareTerm<double> term = compute_bare_lennard_jones<double>(list.coefficients[entry], 1 / dot(r, r));
        sum.potential += term.potential;
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) sum.field[c] += term.force * r[c];
        add_outer(sum.virial, term.force, r[0], r[1], r[2]);
    }
    results.write(atom, sum, false, total);
    return error;
}

/// Adds an atom's buffered outputs and its share of the tail correction, each times `valid`. `tails` may be null.
template <class Real>
EWALDINE_HD void add_lennard_jones_outputs(const LennardJonesOutputArgs& args, const RealSpaceOutput<Real>* buffer,
                                           const TailCorrection* tails, double valid, int atom) {
    const double weight = valid * args.weight;
    if (args.forces.data != nullptr) {
        const RealSpaceOutput<Real> outputs = buffer[atom];
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) store(args.forces, atom, c, static_cast<Real>(weight) * outputs.force[c], true);
    }
    if (args.atom_energies.data == nullptr && args.atom_virials.data == nullptr) return;
    const TailCorrection tail = tails != nullptr ? tails[atom] : TailCorrection{};
    const double volume = args.lattice.get().volume;
    if (args.atom_energies.data != nullptr)
        store(args.atom_energies, atom, 0, weight * (buffer[atom].potential + tail.get_energy(volume)), true);
    for (int c = 0; c < 6 && args.atom_virials.data != nullptr; ++c) {
        const double virial = args.buffered_virials[atom][c] + (c < 3 ? tail.virial_integral / volume : 0);
        store_symmetric(args.atom_virials, atom, c, weight * virial, true);
    }
}

}  // namespace ewaldine
