#pragma once

#include <openmm/NonbondedForce.h>
#include <openmm/internal/ContextImpl.h>

#include <array>
#include <map>
#include <string>
#include <vector>

namespace ewaldine::openmm {

/// Particles from `first` up to `end`.
struct Span {
    int first = 0;
    int end = 0;
};

/// Each particle's charge and the square root of its C6, with the force's parameter offsets.
class Particles {
public:
    /// Copies the force's parameters for `span`, and all its offsets.
    void read(const OpenMM::NonbondedForce& force, Span span);

    /// Reads the context's parameters. Returns a span that holds all changes since the last call.
    Span update(OpenMM::ContextImpl& context);

    /// The charges and, with LJPME, the square roots of C6.
    [[nodiscard]] const std::vector<std::vector<double>>& coefficients() const { return coefficients_; }

private:
    using Values = std::array<double, 3>;  ///< Charge, sigma and epsilon.

    struct Offset {
        const double* parameter;
        Values scales;
    };

    void compute(int particle, const std::vector<Offset>& offsets);

    std::vector<Values> base_;
    std::map<std::string, double> parameters_;
    std::map<int, std::vector<Offset>> offsets_;
    std::vector<std::vector<double>> coefficients_;
    bool needs_full_update_ = false;
};

}  // namespace ewaldine::openmm
