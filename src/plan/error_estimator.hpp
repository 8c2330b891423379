#pragma once

#include <vector>

#include "ewaldine/plan.hpp"
#include "parameters/system_statistics.hpp"

namespace ewaldine {

/// A reference of this fraction of the expected error rarely needs to be tightened.
inline constexpr double kPreciseReferenceFraction = 1.0 / 300;

inline double get_largest_error(const Errors& errors) {
    const auto [force, potential, energy, virial] = errors;
    return std::isnan(force + potential + energy + virial) ? HUGE_VAL : std::max({force, potential, energy, virial});
}

/// For a plan that computes one configuration, whose neighbour lists would only take memory.
inline Parameters without_skin(Parameters parameters) {
    parameters.skin = 0;
    return parameters;
}

/// Measures plans on one configuration, against a double-precision sum that is far more accurate.
class ErrorEstimator {
public:
    /// The atoms are in host memory, and they and the options' exclusions must outlive this object. `statistics`
    /// describes them.
    ErrorEstimator(const Atoms& atoms, const Cell& cell, const PlanOptions& options, const SystemStatistics& statistics,
                   double reference_tolerance);

    /// Each error is the worst state's, and includes the reference's own.
    Errors measure(const Parameters& parameters, Precision precision);

    /// Also tightens the reference until it adds under 1%. The plan must have this object's cell, exclusions and
    /// Coulomb constant, and must not monitor its accuracy. It is given the atoms moved by `translation`.
    Errors measure_precisely(Plan& plan, const Vector& translation = {});

    /// Does nothing if the reference is at least this accurate.
    void tighten_reference(double tolerance);

    [[nodiscard]] const SystemStatistics& statistics() const { return statistics_; }

private:
    struct Evaluation {
        Result result;
        std::vector<double> forces;
        std::vector<double> potentials;
    };

    /// One set of charges.
    struct State {
        Atoms atoms;
        SystemStatistics statistics;
        Evaluation reference{};
    };

    Errors measure_states(Plan& plan, const Vector& translation);
    static void evaluate(Plan& plan, const Atoms& atoms, Evaluation& evaluation);
    [[nodiscard]] Errors compare(const State& state, const Evaluation& evaluation) const;

    Cell cell_;
    PlanOptions options_;
    SystemStatistics statistics_;
    std::vector<State> states_;
    double reference_tolerance_ = HUGE_VAL;
    Evaluation trial_;
};

}  // namespace ewaldine
