// A validated copy of the caller's Lennard-Jones parameters, in the form that the kernels read.
#pragma once

#include <vector>

#include "backend/lennard_jones_term.hpp"
#include "core/exclusion_list.hpp"
#include "ewaldine/lennard_jones.hpp"

namespace ewaldine {

/// The tail correction, as energy = energy_integral / volume + offset, and likewise each diagonal element of the
/// virial.
struct TailCorrection {
    double energy_integral = 0;
    double virial_integral = 0;
    double offset = 0;

    [[nodiscard]] EWALDINE_HD double get_energy(double volume) const { return energy_integral / volume + offset; }
};

/// Each atom's listed pairs in CSR form. Every pair appears twice.
struct ListedPairList {
    ExclusionList partners;
    std::vector<LennardJonesCoefficients<double>> coefficients;  ///< For each entry of `partners`.
};

/// Lengths are in units of `cutoff`, and energies of `energy_unit`, which keeps single precision in range in any
/// units. Atoms have the caller's indices.
struct LennardJonesModel {
    /// Throws if `parameters` is invalid.
    explicit LennardJonesModel(const LennardJones& parameters);

    /// The shape in a plan's precision. `mesh_split` is that of the dispersion mesh, or null without one.
    template <class Real>
    [[nodiscard]] LennardJonesShape<Real> make_shape(const RealSpaceSplit* mesh_split) const;

    [[nodiscard]] LennardJonesCoefficients<double> get_coefficients(int i, int j) const;
    [[nodiscard]] bool is_member(int atom) const { return atom < atom_count && member_flags[atom] != 0; }

    /// `exclusions` are the plan's, canonical. Returns them and the listed pairs, where both atoms are members.
    [[nodiscard]] std::vector<Exclusion> select_exclusions(std::span<const Exclusion> exclusions) const;

    int atom_count = 0;
    double cutoff;
    double energy_unit = 1;
    Modifier modifier;
    double switch_start;
    LongRange long_range;
    std::optional<Parameters> mesh_parameters;

    CoefficientSource source = CoefficientSource::Table;
    int type_count = 0;
    std::vector<int> types;  ///< For each atom. This and the next are for CoefficientSource::Table alone.
    std::vector<LennardJonesCoefficients<double>> table;
    std::vector<MixingFactors<double>> factors;  ///< For each atom. With the table they give the mesh charge alone.

    /// The atoms that have a term with some atom, in ascending order. Only they enter the neighbour list.
    std::vector<int> members;
    std::vector<std::uint8_t> member_flags;

    std::vector<Exclusion> listed_indices;  ///< Canonical.
    ListedPairList listed_pairs;

    TailCorrection tail;                     ///< In the caller's units. It is zero unless LongRange::Tail is set.
    std::vector<TailCorrection> atom_tails;  ///< Each atom's share, or empty.
};

}  // namespace ewaldine
