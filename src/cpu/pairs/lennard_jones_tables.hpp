#pragma once

#include <vector>

#include "backend/lennard_jones_backend.hpp"
#include "cpu/pairs/pair_kernels.hpp"

namespace ewaldine::cpu {

/// Owns the arrays of LennardJonesConstants. Types that no member has are dropped, which leaves water with one.
template <class Real>
class LennardJonesTables {
public:
    explicit LennardJonesTables(const LennardJonesSetup& setup)
        : shape_(setup.model->make_shape<Real>(setup.mesh_split)), source_(setup.model->source) {
        const LennardJonesModel& model = *setup.model;
        const bool has_table = source_ == CoefficientSource::Table;
        std::vector<int> type_keys(model.type_count, -1);
        std::vector<int> first_atoms;
        keys_.resize(model.atom_count);
        for (const int atom : model.members) {
            if (has_table && type_keys[model.types[atom]] >= 0) {
                keys_[atom] = type_keys[model.types[atom]];
                continue;
            }
            keys_[atom] = static_cast<int>(first_atoms.size());
            if (has_table) type_keys[model.types[atom]] = keys_[atom];
            first_atoms.push_back(atom);
        }
        for (const int i : first_atoms) {
            const MixingFactors<double>& factors = model.factors[i];
            parameters_.push_back({{static_cast<Real>(factors.root_c6), static_cast<Real>(factors.root_c12),
                                    static_cast<Real>(get_mesh_charge(source_, factors)), 0}});
            if (!has_table) continue;
            for (const int j : first_atoms) {
                const auto [c6, c12] = model.get_coefficients(i, j);
                table_.push_back({static_cast<Real>(c6), static_cast<Real>(c12)});
            }
        }
        type_count_ = has_table ? static_cast<int>(first_atoms.size()) : 0;
    }

    /// For each atom, as AtomSource::keys.
    [[nodiscard]] const int* get_keys() const { return keys_.data(); }

    /// The result is valid until the next call.
    LennardJonesConstants<Real> prepare_constants(int thread_count) {
        scratch_.reserve(thread_count, type_count_);
        return {shape_, source_, type_count_, table_.data(), parameters_.data(), &scratch_};
    }

private:
    LennardJonesShape<Real> shape_;
    CoefficientSource source_;
    int type_count_ = 0;
    std::vector<int> keys_;
    std::vector<LennardJonesCoefficients<Real>> table_;
    std::vector<typename LennardJonesConstants<Real>::KeyParameters> parameters_;
    PerThreadBuffer<typename LennardJonesConstants<Real>::ClusterCoefficients> scratch_;
};

}  // namespace ewaldine::cpu
