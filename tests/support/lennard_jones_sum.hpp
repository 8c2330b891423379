// The reference Lennard-Jones sum that the library is tested against, and seeded systems for it.
#pragma once

#include <array>

#include "support/harness.hpp"

namespace ewaldine::test {

/// How a system's coefficients are given. The library turns few distinct per-atom parameters into a table.
enum class ParameterKind { FewLorentzBerthelot, ManyLorentzBerthelot, FewGeometric, ManyGeometric, Table };

inline constexpr std::array kParameterKinds{ParameterKind::FewLorentzBerthelot, ParameterKind::ManyLorentzBerthelot,
                                            ParameterKind::FewGeometric, ParameterKind::ManyGeometric,
                                            ParameterKind::Table};
inline constexpr std::array kModifiers{Modifier::None, Modifier::PotentialShift, Modifier::PotentialSwitch,
                                       Modifier::ForceSwitch};

/// Owns the arrays of a Lennard-Jones term.
struct LennardJonesSystem {
    /// Random parameters with a sigma near 0.2 and a cutoff of 0.7. Every fourth atom has no term. The table follows no
    /// mixing rule, and has a type that interacts only with other types.
    LennardJonesSystem(System atoms, ParameterKind kind);

    /// Points into this object.
    [[nodiscard]] LennardJones get_term() const;
    /// A switch starts at three quarters of the cutoff.
    void set_modifier(Modifier modifier);
    /// Excludes and lists near and distant pairs, in every combination, with repeats and scales.
    void add_bonded_pairs();

    System system;
    LennardJones options;  ///< Its spans are empty.
    std::vector<double> sigma;
    std::vector<double> epsilon;
    std::vector<std::int32_t> types;
    std::vector<double> c6;
    std::vector<double> c12;
    std::vector<ListedPair> listed_pairs;
};

/// Moves the atoms along the first cell vector, by a sine of their second fractional coordinate. Pairs cross the
/// cutoff, but no atoms come close, whose large forces would hide a missed pair.
System apply_shear_wave(System system, double amplitude);

/// An empty array was not computed, and is not compared.
struct LennardJonesResult {
    Result sums;
    std::vector<Vector> forces = {};
    std::vector<double> atom_energies = {};
    std::vector<Matrix> atom_virials = {};
};

/// Enumerates every periodic image, and differentiates each pair's energy by a complex step. With LongRange::Mesh it
/// adds a converged lattice sum, has no atom_virials, and sets only the total and the listed pairs' energy.
LennardJonesResult sum_lennard_jones(const LennardJonesSystem& source);

/// Every output, in addition to those in `request`. The arrays start as `initial_value`.
LennardJonesResult compute_all_outputs(Plan& plan, const Atoms& atoms, Request request = {.terms = Terms::LennardJones},
                                       double initial_value = NAN);

/// Whether the energy, the virial and each array are within `tolerance`, relative to the size of `expected`.
testing::AssertionResult is_near(const LennardJonesResult& actual, const LennardJonesResult& expected,
                                 double tolerance);

/// The relative error that rounding explains. A force varies as r^-13, so a float's rounding of coordinates up to 8,
/// 5e-7, changes it by 3e-5 at a distance of 0.2.
inline double get_lennard_jones_tolerance(Precision precision) { return precision == Precision::Single ? 3e-5 : 1e-12; }

/// Returns a + factor * b.
LennardJonesResult add_scaled(LennardJonesResult a, double factor, const LennardJonesResult& b);

}  // namespace ewaldine::test
