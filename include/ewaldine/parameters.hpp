#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ewaldine/cell.hpp"
#include "ewaldine/device.hpp"
#include "ewaldine/export.h"
#include "ewaldine/view.hpp"

namespace ewaldine {

inline constexpr double kDefaultTolerance = 1e-4;
inline constexpr int kMinOrder = 3;
inline constexpr int kMaxSplineOrder = 12;
inline constexpr int kMaxOrder = 16;

enum class Interaction {
    Coulomb,     ///< coulomb_constant q_i q_j / r.
    Dispersion,  ///< -c_i c_j / r^6, where c is the square root of an atom's C6.
};

/// Atoms i and j interact, at their nearest image, with `scale` times their usual energy.
struct Exclusion {
    std::int32_t i = 0;
    std::int32_t j = 0;
    double scale = 0;
};

enum class SplitKind { Erfc, Prolate };

/// How the interaction is divided between the pair term and the mesh.
struct Split {
    SplitKind kind = SplitKind::Erfc;
    double cutoff = 0;
    double alpha = 0;      ///< Erfc only: the pair term is erfc(alpha r) / r.
    double bandwidth = 0;  ///< Prolate only: c, from 1 to 40. The mesh term fades out at wave number c / cutoff.
    /// Dispersion takes the erfc kind only. Its pair term is -exp(-x) (1 + x + x^2 / 2) / r^6, with x = (alpha r)^2.
    Interaction interaction = Interaction::Coulomb;

    bool operator==(const Split&) const = default;
};

enum class WindowKind { BSpline, Prolate };

/// The function that carries charges to the grid and potentials back.
struct Window {
    WindowKind kind = WindowKind::BSpline;  ///< BSpline is classic smooth PME, influence function included.
    int order = 0;                          ///< The width in grid points.
    int smoothness = 0;  ///< Prolate only: 1 makes the energy continuous, 2 forces, 3 second derivatives.
    double shape = 0;    ///< Prolate only: its bandwidth over the grid's Nyquist frequency, from 0 to 2.

    bool operator==(const Window&) const = default;
};

/// What choose_parameters or tune learned of a system. With it a plan keeps the tolerance when the cell changes.
struct Promise {
    double tolerance = 0;
    Matrix cell = {};         ///< The cell that the grid was chosen for.
    double volume = 0;        ///< The volume at which the rest were measured.
    double atom_spacing = 0;  ///< d in the tolerance's units.
    double crowding = 0;      ///< The density of squared charge around a charge, in units of <q^2> / d^3.
    double kurtosis = 0;      ///< <q^4> / <q^2>^2.
    double margin = 0;        ///< How far under the tolerance the modelled error stays.
    double potential = 0;     ///< The size of the large-scale potential, in the tolerance's units.
    double force = 0;         ///< Likewise of the forces between close neighbours.
    double strain = 0;        ///< The grid stays while no length in the cell changes by more than this fraction.
    bool measured = false;    ///< Whether the margin comes from a measurement, which holds for this window only.
    /// A hash of the atoms that the parameters were chosen on, for which a plan skips its first check. Zero is unknown.
    std::uint32_t fingerprint = 0;

    bool operator==(const Promise&) const = default;
};

/// The room that the grid gives a slab, across its plane.
struct Slab {
    int axis = 2;          ///< The one that is not periodic.
    double thickness = 0;  ///< The atoms and probes of one call must lie within this, wherever it is.
    double height = 0;     ///< Of the grid. It is at least twice the thickness and the cutoff together.

    bool operator==(const Slab&) const = default;
};

struct SpmeOptions {
    double alpha = 0;
    double cutoff = 0;
    std::array<int, 3> grid = {};
    int order = 4;
    Interaction interaction = Interaction::Coulomb;
};

struct EWALDINE_API Parameters {
    Split split;
    Window window;
    /// Points along the caller's cell vectors or, with a promise, along a compact basis of the same lattice.
    std::array<int, 3> grid = {};
    std::optional<Promise> promise = {};  ///< Absent in explicit parameters, which a plan never changes.
    std::optional<Slab> slab = {};
    /// How far the neighbour lists reach beyond the cutoffs. It affects speed and rounding alone. Zero suits unrelated
    /// positions, and by default it follows the density.
    std::optional<double> skin = {};

    /// Classic smooth PME.
    static Parameters spme(const SpmeOptions& options);
    /// Throws if a value is out of range. Plans call it.
    void validate() const;
    bool operator==(const Parameters&) const = default;
};

/// One line for people to read.
EWALDINE_API std::string to_string(const Parameters& parameters);

/// A split's pair term, for an engine's own kernel. With t = 2 r^2 / reach^2 - 1, two unit charges closer than the
/// reach have the energy 1 / r - potential(t), and the force on the first is (1 / r^3 + force(t)) (r1 - r2).
/// An excluded pair has the same without the powers of r. Coefficients start at the constant one.
/// For dispersion the powers are 1 / r^6 and 6 / r^8, and both energy and force change sign.
struct PairPolynomial {
    double reach = 0;  ///< The cutoff or, if shorter, the distance where the term has fallen below rounding.
    std::vector<double> potential;
    std::vector<double> force;
};

/// Single precision takes fewer terms.
EWALDINE_API PairPolynomial pair_polynomial(const Split& split, Precision precision = Precision::Double);

struct ChooseOptions {
    double tolerance = kDefaultTolerance;  ///< At most 0.1; at least 1e-5 in single precision and 1e-12 in double.
    std::optional<double> cutoff = {};     ///< Holds the cutoff fixed.
    std::optional<double> alpha = {};      ///< Keeps an engine's erfc split.
    std::optional<SplitKind> split = {};   ///< Without this or alpha, the split is prolate, which is cheaper.
    Device device = {};                    ///< Whose costs to minimise. It need not be present.
    Precision precision = Precision::Double;
    Interaction interaction = Interaction::Coulomb;
    /// Without them, close excluded atoms look like a clash, which only double precision can sum.
    std::span<const Exclusion> exclusions = {};
    std::optional<double> thickness = {};  ///< Of a slab. By default it is a little more than the atoms need now.
    ConstView probes = {};                 ///< Points that a slab's default thickness must also take in.
    int threads = 0;                       ///< For a large system. 0 follows OpenMP. It never changes the result.
};

/// The cheapest parameters that keep the tolerance on these atoms, in each of their states. An error model proposes
/// them. Unless the atoms are homogeneous and disordered, their error is then measured on the CPU, which takes a few
/// sums.
EWALDINE_API Parameters choose_parameters(const Atoms& atoms, const Cell& cell, const ChooseOptions& options = {});

}  // namespace ewaldine
