#pragma once

#include <algorithm>
#include "support/harness.hpp"

namespace ewaldine::test {

/// A system's atoms with several sets of charges.
struct States {
    /// The first is the system's own. In the others every `stride`-th atom differs, and some have no charge.
    States(const System& source, int count, int stride) : system(source), charges(count, source.charges) {
        Random random(count + stride);
        for (int k = 1; k < count; ++k) {
            for (int i = 0; i < source.size(); i += stride)
                charges[k][i] *= (i / stride + k) % 3 == 0 ? 0 : random.uniform(0.2, 1.2);
        }
    }

    [[nodiscard]] System state(std::size_t k) const { return system.with_charges(charges[k]); }

    [[nodiscard]] Atoms atoms() {
        views_.clear();
        for (const std::vector<double>& set : charges) views_.push_back(scalars(set.data(), set.size()));
        return {system.atoms().positions, {}, views_};
    }

    /// Every output, and the states' energies.
    EwaldResult compute(Plan& plan, const std::vector<double>& weights, Request request = {}) {
        energies.assign(charges.size(), NAN);
        request.states.weights = weights;
        request.states.energies = scalars(energies.data(), energies.size());
        return test::compute(plan, atoms(), request);
    }

    System system;
    std::vector<std::vector<double>> charges;
    std::vector<double> energies;

private:
    std::vector<ConstView> views_;
};

}  // namespace ewaldine::test
