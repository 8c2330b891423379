// The scalar sums that the stages produce, for a unit Coulomb constant.
#pragma once

#include "math/influence.hpp"
#include "math/lattice.hpp"

namespace ewaldine {

/// An energy and its virial, for a unit Coulomb constant.
struct EnergySum {
    double energy = 0;
    Symmetric<double> virial{};

    EWALDINE_HD EnergySum& operator+=(const EnergySum& other) {
        add(other, 1);
        return *this;
    }

    EWALDINE_HD void add(const EnergySum& other, double weight) {
        energy += weight * other.energy;
        EWALDINE_UNROLL
        for (int c = 0; c < 6; ++c) virial[c] += weight * other.virial[c];
    }

    /// Adds a Fourier mode of the charge. `factor` is the influence function at its frequency.
    template <class Real>
    EWALDINE_HD void add_mode(double weight, Real re, Real im, const ValueAndSlope<Real>& factor,
                              const Symmetric<Real>& frequencies) {
        const double power = weight * (square<double>(re) + square<double>(im));
        energy += power * factor.value;
        EWALDINE_UNROLL
        for (int c = 0; c < 6; ++c) virial[c] += power * (factor.slope * frequencies[c]);
    }

    /// Adds charge * potential / 2, and the corresponding virial.
    template <class T>
    EWALDINE_HD void add_atom_energy(double charge, T potential, const Symmetric<T>& unit_virial) {
        energy += 0.5 * charge * potential;
        EWALDINE_UNROLL
        for (int c = 0; c < 6; ++c) virial[c] += 0.5 * charge * unit_virial[c];
    }
};

/// What one pass over the atoms adds up.
struct AtomSum {
    double charge = 0;
    double square_charge = 0;
    EnergySum exclusions;

    EWALDINE_HD AtomSum& operator+=(const AtomSum& other) {
        charge += other.charge;
        square_charge += other.square_charge;
        exclusions += other.exclusions;
        return *this;
    }
};

/// In the caller's units.
struct LennardJonesSums {
    EnergySum pairs;
    EnergySum listed;
    EnergySum long_range;  ///< Not written by a LennardJonesBackend.

    [[nodiscard]] EWALDINE_HD EnergySum get_total() const { return (EnergySum(pairs) += listed) += long_range; }
};

struct Sums {
    AtomSum atoms;
    EnergySum pairs;
    EnergySum mesh;                ///< Its virial is the sum over modes of energy slope times frequency tensor.
    double square_net_charge = 0;  ///< Of a call with charge states.
    Lattice device_lattice;        ///< The grid's basis, if the call had a device cell.
    LennardJonesSums lennard_jones;
};

}  // namespace ewaldine
