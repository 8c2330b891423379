// The model of single precision's rounding errors, in the tolerance's units. docs/error-model.md gives the formulas,
// and tools/fit_error_model.py compares them with measurements.
#pragma once

#include "ewaldine/parameters.hpp"

namespace ewaldine {

/// The relative error of a force q / r^2. Rounding the separation, its square, its inverse root and the products each
/// adds up to about one unit in the last place, 2^-23.
inline constexpr double kPairForceRounding = 4 * 0x1p-23;

/// The error of the potential at a grid point, relative to its RMS. Spreading, the two transforms and gathering each
/// add about one unit in the last place.
inline constexpr double kGridRounding = 4 * 0x1p-23;

/// The fraction of the tolerance allotted to rounding. It adds to the other errors in quadrature.
inline constexpr double kRoundingShare = 0.6;

/// Returns `requested`, or Double if single precision's rounding error would exceed its fraction of the tolerance.
/// The rounding of pair forces is included only if `with_pairs` is true.
Precision select_working_precision(const Parameters& parameters, const Cell& cell, Precision requested,
                                   bool with_pairs);

/// Makes `select_working_precision` return double, for a system whose rounding was measured to exceed the model's.
void require_double_precision(Promise& promise);

}  // namespace ewaldine
