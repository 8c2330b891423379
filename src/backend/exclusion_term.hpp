// The exclusion term.
#pragma once

#include "core/access.hpp"
#include "core/exclusion_list.hpp"
#include "core/packed_error.hpp"
#include "ewaldine/plan.hpp"
#include "math/lattice.hpp"
#include "math/split.hpp"

namespace ewaldine {

/// The perturbed atoms and original indices, in a pass over charge states. Either array may be null.
struct PerturbationMask {
    /// The atoms that differ between the states. The pair and exclusion terms leave out all pairs of two such.
    const std::uint8_t* perturbed = nullptr;
    const int* labels = nullptr;  ///< The caller's indices of the atoms, in rising order.

    [[nodiscard]] EWALDINE_HD bool is_perturbed(int atom) const { return perturbed != nullptr && perturbed[atom] != 0; }

    [[nodiscard]] EWALDINE_HD bool is_charged(int atom, double charge) const {
        return charge != 0 || is_perturbed(atom);
    }

    [[nodiscard]] EWALDINE_HD PackedError coincidence(int one, int other) const {
        const auto label = [&](int atom) { return labels != nullptr ? labels[atom] : atom; };
        return pack_error(ErrorKind::Coincidence, label(one < other ? one : other), label(one < other ? other : one));
    }
};

/// From an atom's partner to the atom. The pair and exclusion terms both call this, so they agree on the image.
EWALDINE_HD Vector partner_separation(const Lattice& reduced_lattice, const ConstView& positions, int atom,
                                      int partner) {
    return get_nearest_image(reduced_lattice, minus(load_vector(positions, atom), load_vector(positions, partner)));
}

/// The exclusion term at one atom, for a unit Coulomb constant and a unit charge.
struct ExclusionTerm {
    Vector field{};
    double potential = 0;
    Symmetric<double> virial{};
    PackedError error = kNoError;
};

EWALDINE_HD ExclusionTerm compute_exclusion_term(const Atoms& atoms, const ExclusionListView& list,
                                                 const PerturbationMask& perturbation_mask,
                                                 const Lattice& reduced_lattice, const RealSpaceSplit& split,
                                                 int atom) {
    ExclusionTerm sum;
    for (int entry = list.begin(atom); entry < list.end(atom); ++entry) {
        const int partner = list.partners[entry];
        if (perturbation_mask.is_perturbed(atom) && perturbation_mask.is_perturbed(partner)) continue;
        const Vector r = partner_separation(reduced_lattice, atoms.positions, atom, partner);
        const double r2 = dot(r, r);
        const double charge = load(atoms.charges, partner);
        const auto [long_range, long_range_slope] = split.long_range(r2);
        double potential = -long_range;
        double force = long_range_slope;
        if (list.scales != nullptr && list.scales[entry] != 0) {
            if (r2 > square(coincidence(split.dispersion) * split.reach)) {
                const BareTerm<double> bare = compute_bare_term(split.dispersion, 1 / std::sqrt(r2));
                potential += list.scales[entry] * bare.potential;
                force += list.scales[entry] * bare.force;
            } else if (perturbation_mask.is_charged(partner, charge) &&
                       perturbation_mask.is_charged(atom, load(atoms.charges, atom)) && sum.error == kNoError) {
                sum.error = perturbation_mask.coincidence(atom, partner);
            }
        }
        sum.potential += charge * potential;
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) sum.field[c] += charge * force * r[c];
        add_outer(sum.virial, charge * force, r[0], r[1], r[2]);
    }
    return sum;
}

}  // namespace ewaldine
