// Statistical tests of the error model's assumption that charges lie at random. docs/error-model.md describes them.
#pragma once

#include "parameters/neighbourhood.hpp"

namespace ewaldine {

/// With neither flag, the charges are consistent with a random arrangement.
struct Arrangement {
    bool is_ordered = false;    ///< A crystal, or too few charges to test.
    bool is_irregular = false;  ///< Inhomogeneous, or partly ordered.

    [[nodiscard]] bool is_random() const { return !is_ordered && !is_irregular; }
};

class ArrangementTest {
public:
    /// `bins` must outlive the test.
    explicit ArrangementTest(const Bins& bins);

    /// Adds the neighbourhood of a sampled charge. `weight` is that charge times its sampling weight.
    void add_sample(const Neighbourhood& neighbourhood, double weight);

    /// `kurtosis` is <q^4> / <q^2>^2.
    [[nodiscard]] Arrangement classify(double kurtosis) const;

private:
    /// The charge of each shell above the uniform background's, and the variance that it has at random.
    struct Fluctuations {
        ShellProfile excess{};
        ShellProfile variance{};

        void add_shell(int shell, double weight, double shell_excess, double shell_variance) {
            excess[shell] += weight * shell_excess;
            variance[shell] += square(weight) * shell_variance;
        }

        [[nodiscard]] double score_shells() const;
        [[nodiscard]] double score_clustering() const;
    };

    [[nodiscard]] double score_bins(double kurtosis) const;

    const Bins& bins_;
    double charge_density_ = 0;
    ShellProfile background_{};
    Fluctuations all_;
    /// Beyond neighbour number kDensityNeighbour, which excludes intramolecular structure.
    Fluctuations distant_;
    double max_sample_score_ = 0;
};

}  // namespace ewaldine
