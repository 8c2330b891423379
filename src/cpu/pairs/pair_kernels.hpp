// The vectorised kernels of the interactions. Lengths are in units of the cutoff.
#pragma once

#include "backend/lennard_jones_term.hpp"
#include "cpu/pairs/pair_term.hpp"
#include "cpu/runtime/per_thread_buffer.hpp"

namespace ewaldine::cpu {

/// The pair term of a split. Records hold charges.
template <class Real>
struct CoulombConstants {
    PairPolynomials<Real> polynomials;  ///< In r^2 - 1/2.
    /// Added to each pair's potential. It cancels the mean error from rounding the coefficients, which would otherwise
    /// add up over the neighbours in a charged system.
    Real potential_offset;
    bool dispersion;
};

/// The Lennard-Jones term. Records hold keys, which are types with CoefficientSource::Table.
template <class Real>
struct LennardJonesConstants {
    /// The members of MixingFactors, the mesh charge, and padding.
    struct alignas(4 * sizeof(Real)) KeyParameters {
        std::array<Real, 4> values;
    };

    /// One type's coefficients with each of a cluster's atoms.
    struct alignas(4 * sizeof(Real)) ClusterCoefficients {
        std::array<Real, kClusterSize> c6;
        std::array<Real, kClusterSize> c12;
    };

    LennardJonesShape<Real> shape;
    CoefficientSource source;
    int type_count;
    const LennardJonesCoefficients<Real>* table;
    const KeyParameters* parameters;
    const PerThreadBuffer<ClusterCoefficients>* scratch;  ///< With `type_count` elements.
};

template <class Real, class Constants>
using PageFunction = void (*)(const Constants& constants, const PageTask<Real>& task, const ListPage& page,
                              PairTotals& totals);

template <class Real>
using CoulombKernel = PageFunction<Real, CoulombConstants<Real>>;
template <class Real>
using LennardJonesKernel = PageFunction<Real, LennardJonesConstants<Real>>;

BothPrecisions<CoulombKernel> get_coulomb_kernels();
BothPrecisions<LennardJonesKernel> get_lennard_jones_kernels();

}  // namespace ewaldine::cpu
