// Wraps a platform's nonbonded kernel, which still computes everything but the reciprocal space.
#pragma once

#include <openmm/KernelFactory.h>
#include <openmm/OpenMMException.h>
#include <openmm/kernels.h>

#include <memory>

#include "meshes.hpp"

namespace ewaldine::openmm {

/// Runs `action`, and rethrows an ewaldine::Error as an OpenMMException.
template <class Action>
auto translate_errors(const Action& action) {
    try {
        return action();
    } catch (const Error& error) {
        throw OpenMM::OpenMMException(std::string("Ewaldine: ") + error.what());
    }
}

/// The platform-specific part of the reciprocal-space computation.
class Reciprocal {
public:
    virtual ~Reciprocal() = default;

    /// Initializes the stock kernel, and returns the options for the plans.
    virtual PlanOptions initialize(OpenMM::CalcNonbondedForceKernel& stock, const OpenMM::System& system,
                                   const OpenMM::NonbondedForce& force) = 0;
    /// Rounds `points` up to a size that the platform's FFT supports.
    [[nodiscard]] virtual int round_up_grid_size(int points) const = 0;
    [[nodiscard]] virtual std::map<std::string, std::string>& get_properties() = 0;
    /// Returns an RAII guard to hold while plans are created, used or destroyed.
    [[nodiscard]] virtual std::shared_ptr<void> make_context_guard() { return nullptr; }

    /// Returns the energy, unless the platform collects it later.
    virtual double compute(Meshes& meshes, const Particles& particles, const Meshes::Changes& changes, bool forces,
                           bool energy) = 0;
};

using MakeReciprocal = std::unique_ptr<Reciprocal> (*)(OpenMM::ContextImpl& context);

/// Accelerates the marked Systems of the named platform from now on. Others get the stock factory's kernel.
void register_kernel_factory(const std::string& platform, std::unique_ptr<OpenMM::KernelFactory> stock,
                             MakeReciprocal make);

}  // namespace ewaldine::openmm
