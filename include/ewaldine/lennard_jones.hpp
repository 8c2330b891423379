// The Lennard-Jones term, c12 / r^12 - c6 / r^6, which a plan computes beside the Coulomb terms.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ewaldine/parameters.hpp"

namespace ewaldine {

/// How a pair's sigma follows from its atoms'. Its epsilon is always the geometric mean.
enum class Mixing { LorentzBerthelot, Geometric };

/// How the term ends at the cutoff.
enum class Modifier {
    None,             ///< Plain truncation.
    PotentialShift,   ///< Subtracts each pair's energy at the cutoff.
    PotentialSwitch,  ///< Multiplies the energy by 1 - 10 t^3 + 15 t^4 - 6 t^5, with t from 0 to 1 across the switch.
    ForceSwitch,      ///< Adds GROMACS's cubic to each power's force, which takes it and its slope to zero.
};

/// What stands for the interactions that the cutoff and the modifier leave out.
enum class LongRange {
    None,
    Tail,  ///< Their energy and virial in a uniform fluid. The cell must be periodic along all three axes.
    Mesh,  ///< LJ-PME. Beyond the cutoff a pair's c6 is the geometric mean of its atoms'. It takes no switch.
};

/// A pair whose own coefficients replace its usual term, at its nearest image, with no cutoff or modifier.
struct ListedPair {
    std::int32_t i = 0;
    std::int32_t j = 0;
    double c6 = 0;   ///< 4 epsilon sigma^6.
    double c12 = 0;  ///< 4 epsilon sigma^12.
};

/// Give either `sigma` and `epsilon`, or `types` with the tables `c6` and `c12`. All arrays are in host memory, and a
/// plan copies them. The plan's exclusions have no Lennard-Jones term, whatever their scale, unless they are listed.
struct LennardJones {
    std::span<const double> sigma = {};  ///< For each atom.
    std::span<const double> epsilon = {};
    Mixing mixing = Mixing::LorentzBerthelot;
    std::span<const std::int32_t> types = {};  ///< For each atom, numbered from 0.
    std::span<const double> c6 = {};           ///< A symmetric matrix with a row for each type.
    std::span<const double> c12 = {};
    double cutoff = 0;  ///< Independent of the Coulomb cutoff.
    Modifier modifier = Modifier::None;
    double switch_distance = 0;  ///< Where a switch starts. It must be zero with the other modifiers.
    LongRange long_range = LongRange::None;
    /// For LongRange::Mesh: parameters for dispersion, with this cutoff. Without them the plan chooses its own in the
    /// first call, which blocks, for the tolerance of its Coulomb parameters or else the default.
    std::optional<Parameters> mesh_parameters = {};
    std::span<const ListedPair> listed_pairs = {};  ///< Repeats, in either order, count once.
};

}  // namespace ewaldine
