// The Lennard-Jones term of one pair. Lengths are in units of the cutoff. T is a scalar or one of GCC's vector types.
#pragma once

#include "math/split.hpp"

namespace ewaldine {

/// Where a pair's coefficients come from.
enum class CoefficientSource { Table, LorentzBerthelot, Geometric };

/// Plain truncation and the potential shift share a form.
enum class LennardJonesForm { Plain, PotentialSwitch, ForceSwitch, Mesh };

template <class T>
struct alignas(2 * sizeof(T) < 16 ? 2 * sizeof(T) : alignof(T)) LennardJonesCoefficients {
    T c6;
    T c12;
};

/// What an atom contributes to its pairs' coefficients.
template <class T>
struct alignas(2 * sizeof(T) < 16 ? 2 * sizeof(T) : alignof(T)) MixingFactors {
    T root_c6;   ///< With CoefficientSource::LorentzBerthelot it is sigma / 2.
    T root_c12;  ///< With CoefficientSource::LorentzBerthelot it is 2 sqrt(epsilon).
};

/// `source` is not the table.
template <class T>
EWALDINE_HD LennardJonesCoefficients<T> mix_coefficients(CoefficientSource source, const MixingFactors<T>& i,
                                                         const MixingFactors<T>& j) {
    if (source == CoefficientSource::Geometric) return {i.root_c6 * j.root_c6, i.root_c12 * j.root_c12};
    const T sigma = i.root_c6 + j.root_c6;
    const T sigma2 = sigma * sigma;
    const T sigma6 = sigma2 * sigma2 * sigma2;
    const T c6 = i.root_c12 * j.root_c12 * sigma6;
    return {c6, c6 * sigma6};
}

/// The square root of an atom's c6 with itself, which is its charge on the dispersion mesh.
template <class T>
EWALDINE_HD T get_mesh_charge(CoefficientSource source, const MixingFactors<T>& atom) {
    if (source != CoefficientSource::LorentzBerthelot) return atom.root_c6;
    const T sigma = atom.root_c6 + atom.root_c6;
    return atom.root_c12 * sigma * sigma * sigma;
}

/// The constants of a modifier, or of the mesh's long-range part.
template <class Real>
struct LennardJonesShape {
    LennardJonesForm form;
    Real switch_start;
    Real inverse_switch_width;
    /// For each power of r: what the energy is shifted by, and the force switch's coefficients.
    LennardJonesCoefficients<Real> shift;
    LennardJonesCoefficients<Real> quadratic;
    LennardJonesCoefficients<Real> cubic;
    Real mesh_shift;
    Real mesh_argument_scale;    ///< The polynomials are in mesh_argument_scale * r^2 - 1, up to 1.
    PairPolynomials<Real> mesh;  ///< The long-range part of 1 / r^6.
};

/// Returns a < b ? if_less : otherwise, for finite a and b.
template <class T>
EWALDINE_HD T select_if_less(const T& a, const T& b, const T& if_less, const T& otherwise) {
    if constexpr (sizeof(T) == 64) {
        // GCC compares such vectors lane by lane in a function that is not itself compiled for AVX-512.
        using Bits = decltype(a < b);
        const Bits mask = reinterpret_cast<Bits>(a - b) >> (8 * sizeof(a[0]) - 1);
        return reinterpret_cast<T>((mask & reinterpret_cast<Bits>(if_less)) |
                                   (~mask & reinterpret_cast<Bits>(otherwise)));
    } else {
        return a < b ? if_less : otherwise;
    }
}

/// A pair's unmodified energy, and its force over r. `inverse2` is 1 / r^2.
template <class Real, class T>
EWALDINE_HD BareTerm<T> compute_bare_lennard_jones(const LennardJonesCoefficients<T>& pair, const T& inverse2) {
    const T inverse6 = inverse2 * inverse2 * inverse2;
    const T energy_factor = pair.c12 * inverse6 - pair.c6;
    return {energy_factor * inverse6, (pair.c12 * inverse6 + energy_factor) * inverse6 * (Real{6} * inverse2)};
}

/// The same with a modifier, or less the mesh's part. `inverse` is 1/r, and r is below 1. `mesh_c6` is the product of
/// the mesh charges, which only LennardJonesForm::Mesh reads. `form` is shape.form, and may be a compile-time constant.
template <class T, class Real>
EWALDINE_HD BareTerm<T> compute_lennard_jones(LennardJonesForm form, const LennardJonesShape<Real>& shape,
                                              const LennardJonesCoefficients<T>& pair, const T& mesh_c6, const T& r2,
                                              const T& inverse) {
    const T inverse2 = inverse * inverse;
    const auto combine_powers = [&](const LennardJonesCoefficients<Real>& factors)
                                    EWALDINE_INLINE_LAMBDA { return pair.c12 * factors.c12 - pair.c6 * factors.c6; };
    BareTerm<T> term = compute_bare_lennard_jones<Real>(pair, inverse2);
    term.potential -= combine_powers(shape.shift);
    if (form == LennardJonesForm::Plain) return term;

    if (form == LennardJonesForm::Mesh) {
        const T t = shape.mesh_argument_scale * r2 - Real{1};
        const T inverse6 = inverse2 * inverse2 * inverse2;
        const T one = T{} + Real{1};
        T potential{};
        T slope{};
        for (int k = shape.mesh.terms - 1; k >= 0; --k) {
            potential = potential * t + shape.mesh.potential[k];
            slope = slope * t + shape.mesh.force[k];
        }
        term.potential += mesh_c6 * (select_if_less<T>(t, one, potential, inverse6) - shape.mesh_shift);
        term.force -= mesh_c6 * select_if_less<T>(t, one, slope, Real{-6} * inverse6 * inverse2);
        return term;
    }

    const T past_start = r2 * inverse - shape.switch_start;
    const T u = select_if_less<T>(past_start, T{}, T{}, past_start);
    if (form == LennardJonesForm::ForceSwitch) {
        const T quadratic = combine_powers(shape.quadratic);
        const T cubic = combine_powers(shape.cubic);
        term.potential -= u * u * u * (quadratic * (Real{1} / 3) + cubic * u * (Real{1} / 4));
        term.force += u * u * inverse * (quadratic + cubic * u);
        return term;
    }
    const T t = u * shape.inverse_switch_width;
    const T factor = Real{1} - t * t * t * (Real{10} + t * (Real{6} * t - Real{15}));
    const T t_complement = t - t * t;
    const T decline = (30 * shape.inverse_switch_width) * t_complement * t_complement;
    return {term.potential * factor, term.force * factor + term.potential * decline * inverse};
}

}  // namespace ewaldine
