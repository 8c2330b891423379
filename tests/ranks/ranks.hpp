// Helpers for multi-rank tests. Each rank computes the single-process reference locally.
#pragma once

#include "support/states.hpp"

namespace ewaldine::test {

/// Runs the body on up to 12 ranks: threads, or MPI processes.
void run_on_ranks(int count, const std::function<void(const Ranks&)>& body);
/// The transports available for `device`.
std::vector<TransportKind> list_transports(const Device& device);

inline constexpr Terms kMeshTerms = Terms::Mesh | Terms::Self | Terms::Background;

/// A subset of a system's atoms.
struct Part {
    /// `owner(atom)` names each atom's part.
    Part(const System& whole, int index, const std::function<int(int)>& owner)
        : system{.cell = whole.cell, .interaction = whole.interaction, .open_axis = whole.open_axis} {
        for (int i = 0; i < whole.size(); ++i) {
            if (owner(i) != index) continue;
            atoms.push_back(i);
            system.add(whole.positions[i], whole.charges[i]);
        }
    }

    [[nodiscard]] States of(const States& whole) const {
        States local(system, static_cast<int>(whole.charges.size()), 1);
        for (std::size_t k = 0; k < local.charges.size(); ++k) {
            for (std::size_t i = 0; i < atoms.size(); ++i) local.charges[k][i] = whole.charges[k][atoms[i]];
        }
        return local;
    }

    /// The largest error of this part's result, in the whole system's units.
    [[nodiscard]] MaxError measure_error(const System& whole, const EwaldResult& local,
                                         const EwaldResult& expected) const {
        EwaldResult actual = expected;
        actual.energy = local.energy;
        actual.virial = local.virial;
        for (std::size_t i = 0; i < atoms.size(); ++i) {
            actual.forces[atoms[i]] = local.forces[i];
            actual.potentials[atoms[i]] = local.potentials[i];
        }
        return get_max_error(compute_errors(whole, 0.4, actual, expected));
    }

    System system;
    std::vector<int> atoms;
};

/// Strips along a direction that no layout follows, and that wrap around the cell.
inline std::function<int(int)> in_strips(const System& system, int parts, const Vector& across = {0, 1, 0}) {
    return [&system, parts, across](int atom) {
        const double s = inner(system.positions[atom] * inverse(kTriclinic), across) + 0.1;
        return std::min(static_cast<int>((s - std::floor(s)) * parts), parts - 1);
    };
}

/// No rank may stop at a failure, since the other ranks would deadlock.
class OnRanks : public OnEveryTarget {
protected:
    static PlanOptions one_thread() {
        return {.device = GetParam().device, .precision = GetParam().precision, .threads = 1};
    }

    static EwaldResult compute_on_one_rank(const System& system, const Parameters& parameters,
                                           Terms terms = kMeshTerms) {
        Plan plan(system.lattice(), parameters, one_thread());
        return compute(plan, system, terms);
    }
};

}  // namespace ewaldine::test
