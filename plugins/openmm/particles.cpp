#include "particles.hpp"

#include <cmath>
#include <utility>

namespace ewaldine::openmm {

void Particles::read(const OpenMM::NonbondedForce& force, Span span) {
    if (base_.empty()) {
        base_.resize(force.getNumParticles());
        coefficients_.assign(force.getNonbondedMethod() == OpenMM::NonbondedForce::LJPME ? 2 : 1,
                             std::vector<double>(base_.size()));
    }
    for (int i = span.first; i < span.end; ++i) force.getParticleParameters(i, base_[i][0], base_[i][1], base_[i][2]);
    offsets_.clear();
    for (int k = 0; k < force.getNumParticleParameterOffsets(); ++k) {
        std::string name;
        int particle = 0;
        Values scales{};
        force.getParticleParameterOffset(k, name, particle, scales[0], scales[1], scales[2]);
        offsets_[particle].push_back({&parameters_[name], scales});
    }
    needs_full_update_ = true;
}

Span Particles::update(OpenMM::ContextImpl& context) {
    bool has_changed = false;
    for (auto& [name, value] : parameters_) {
        const double previous_value = std::exchange(value, context.getParameter(name));
        has_changed |= value != previous_value;
    }
    const bool is_full_update = std::exchange(needs_full_update_, false);
    if (!is_full_update && (!has_changed || offsets_.empty())) return {};
    const auto count = static_cast<int>(base_.size());
    for (int i = 0; is_full_update && i < count; ++i) compute(i, {});
    for (const auto& [particle, offsets] : offsets_) compute(particle, offsets);
    return is_full_update ? Span{0, count} : Span{offsets_.begin()->first, offsets_.rbegin()->first + 1};
}

void Particles::compute(int particle, const std::vector<Offset>& offsets) {
    Values values = base_[particle];
    for (const auto& [parameter, scales] : offsets) {
        for (int k = 0; k < 3; ++k) values[k] += *parameter * scales[k];
    }
    const auto [charge, sigma, epsilon] = values;
    coefficients_[0][particle] = charge;
    if (coefficients_.size() > 1) coefficients_[1][particle] = 2 * std::sqrt(epsilon) * sigma * sigma * sigma;
}

}  // namespace ewaldine::openmm
