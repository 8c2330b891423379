// What each stage reads and writes. All arrays are in the device's memory.
#pragma once

#include <type_traits>

#include "backend/exclusion_term.hpp"
#include "backend/neighbour_list.hpp"
#include "backend/sums.hpp"
#include "core/access.hpp"

namespace ewaldine {

struct SpreadArgs {
    Atoms atoms;  ///< One set of charges.
    int count = 0;
    LatticeSource lattice{};      ///< The basis that the grid runs along.
    bool same_positions = false;  ///< The positions equal those of the previous spread, whose sort may be reused.
};

struct ConvolveArgs {
    LatticeSource lattice{};
    MeshKernel kernel;
    Sums* sums = nullptr;          ///< Receives `mesh`. Null if neither energy nor virial is requested.
    bool virial = false;           ///< Whether the sums include the virial.
    bool needs_potential = false;  ///< If false, the inverse FFT is skipped and the grid is unspecified.
};

struct GatherArgs {
    LatticeSource lattice{};
    double coulomb_constant = 0;
    Outputs outputs;
};

/// What a call needs of a pair term.
enum class PairOutputs { Field, Potential, Virial };  // Each includes those before it.

/// Calls the function with the outputs as a compile-time constant.
template <class Function>
auto with_pair_outputs(PairOutputs outputs, Function&& function) {
    if (outputs == PairOutputs::Field) return function(std::integral_constant<PairOutputs, PairOutputs::Field>{});
    if (outputs == PairOutputs::Virial) return function(std::integral_constant<PairOutputs, PairOutputs::Virial>{});
    return function(std::integral_constant<PairOutputs, PairOutputs::Potential>{});
}

/// For the pair and exclusion terms. Probes are atoms without an array of charges.
struct PairArgs {
    Atoms atoms;
    int count = 0;
    Terms terms = Terms::None;
    LatticeSource reduced_lattice{};
    double skin = 0;  ///< For a list that this call builds. A back end may use a thinner one.
    double coulomb_constant = 0;
    bool dispersion = false;
    double atom_spacing = 0;  ///< With `binned_atom_count`, it sizes the cell list's bins, and affects only speed.
    int binned_atom_count = 0;
    PairOutputs pair_outputs = PairOutputs::Field;
    bool has_sums = false;          ///< Whether the pair term's energy or virial is requested.
    bool needs_atom_sums = true;    ///< Whether a later stage reads Sums::atoms.
    bool has_atom_outputs = false;  ///< Whether each atom's force and potential are buffered for write_atom_outputs.
    bool has_potentials = false;    ///< If so, uncharged atoms are targets too.
    bool sorts_only = false;        ///< Builds the cell list for probes, and computes nothing at the atoms.
    PerturbationMask perturbation_mask;
    Symmetric<double>* direct_virials = nullptr;  ///< Receives each atom's virial. It may be null.
    Sums* sums = nullptr;                         ///< Receives `atoms` and `pairs`.
};

/// The self and background terms, as potentials. Each is zero unless it was requested.
struct UniformTerms {
    double self = 0;        ///< For each unit of an atom's own charge.
    double background = 0;  ///< For each unit of the mean density of charge.
    double smooth = 0;      ///< The background's share of the potential on a grid.
};

struct AtomOutputArgs {
    ConstView charges;
    int count = 0;
    Outputs outputs;
    bool has_buffered_outputs = false;  ///< As PairArgs::has_atom_outputs of the previous pair or exclusion term.
    UniformTerms uniform;
    LatticeSource lattice{};
    const Sums* sums = nullptr;          ///< Its net charge is read if `uniform.background` is not zero.
    const void* added_forces = nullptr;  ///< From LennardJonesBackend::get_force_buffer, or null.

    /// Call it only in code that runs on the device.
    [[nodiscard]] EWALDINE_HD double get_charge_density() const {
        return uniform.background == 0 ? 0 : sums->atoms.charge / lattice.get().volume;
    }
};

/// Probes have no array of charges, and count as unit ones.
template <class Real = double>
EWALDINE_HD Real load_charge(const ConstView& charges, int atom) {
    return charges.data != nullptr ? load<Real>(charges, atom) : 1;
}

/// From the gradient of the mesh potential along the grid's axes to the force on a unit charge.
template <class Real>
struct GatherScale {
    std::array<std::array<Real, 3>, 3> to_field;
    Real to_potential;

    GatherScale() = default;
    EWALDINE_HD GatherScale(const Lattice& lattice, const Int3& grid, double coulomb_constant)
        : to_potential(static_cast<Real>(coulomb_constant)) {
        for (int a = 0; a < 3; ++a) {
            for (int c = 0; c < 3; ++c) {
                to_field[a][c] = static_cast<Real>(-coulomb_constant * grid[a] * lattice.reciprocal[a][c]);
            }
        }
    }
};

}  // namespace ewaldine
