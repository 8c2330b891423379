// The tolerance's units by their definition, and errors in them.
#pragma once

#include <ostream>

#include "support/ewald_sum.hpp"

namespace ewaldine::test {

/// d, the length in the tolerance's units.
double atom_spacing(const System& source);

struct Units {
    double force;
    double potential;
    double energy;  ///< Of all atoms together.
};

Units get_units(const System& system, double spacing);
inline Units get_units(const System& system) { return get_units(system, atom_spacing(system)); }

Errors compute_errors(const System& system, double spacing, const EwaldResult& actual, const EwaldResult& expected);

/// Compares as the maximum of the four errors. A failed assertion prints all four and names the maximum.
struct MaxError {
    Errors errors;

    /// Infinite if any error is NaN.
    operator double() const;
};

void PrintTo(const MaxError& error, std::ostream* stream);

inline MaxError get_max_error(const Errors& errors) { return {errors}; }

}  // namespace ewaldine::test
