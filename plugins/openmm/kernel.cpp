#include "kernel.hpp"

#include <openmm/CustomAngleForce.h>
#include <openmm/internal/NonbondedForceImpl.h>

namespace ewaldine::openmm {
namespace {

using OpenMM::CalcNonbondedForceKernel;
using OpenMM::ContextImpl;
using OpenMM::NonbondedForce;
using OpenMM::OpenMMException;
using OpenMM::System;

/// Of the force that marks a System, and of the Context's property that describes its plans.
constexpr const char* kName = "Ewaldine";
/// The marker's energy function, which identifies it after a script has renamed the System's forces.
constexpr const char* kMarkerFunction = "Ewaldine; Ewaldine=0";
constexpr int kStockOrder = 5;
constexpr int kMinGridSize = 6;

class NonbondedKernel final : public CalcNonbondedForceKernel {
public:
    NonbondedKernel(OpenMM::KernelImpl* stock, ContextImpl& context, MakeReciprocal make)
        : CalcNonbondedForceKernel(Name(), stock->getPlatform()), context_(context), make_(make), owner_(stock) {}
    NonbondedKernel(const NonbondedKernel&) = delete;
    NonbondedKernel& operator=(const NonbondedKernel&) = delete;

    ~NonbondedKernel() override {
        const std::shared_ptr<void> scope = reciprocal_ ? reciprocal_->make_context_guard() : nullptr;
        meshes_.reset();
        reciprocal_.reset();
    }

    void initialize(const System& system, const NonbondedForce& force) override {
        const auto method = force.getNonbondedMethod();
        if (method != NonbondedForce::PME && method != NonbondedForce::LJPME) return stock_.initialize(system, force);
        reciprocal_ = make_(context_);
        stock_parameters_.push_back(
            translate_errors([&] { return get_stock_parameters(system, force, Interaction::Coulomb); }));
        if (method == NonbondedForce::LJPME)
            stock_parameters_.push_back(
                translate_errors([&] { return get_stock_parameters(system, force, Interaction::Dispersion); }));

        std::array<OpenMM::Vec3, 3> box;
        system.getDefaultPeriodicBoxVectors(box[0], box[1], box[2]);
        proxy_system_.setDefaultPeriodicBoxVectors(box[0], box[1], box[2]);
        for (int i = 0; i < system.getNumParticles(); ++i) proxy_system_.addParticle(system.getParticleMass(i));
        // The stock kernel names its arrays after the force's index in the System.
        for (int k = 0; k < system.getNumForces() && &system.getForce(k) != &force; ++k)
            proxy_system_.addForce(new NonbondedForce);
        proxy_system_.addForce(proxy_force_ = new NonbondedForce);

        meshes_.emplace(stock_parameters_, to_matrix(box),
                        reciprocal_->initialize(stock_, proxy_system_, copy_with_minimal_grids(force)));
        particles_.read(force, {0, force.getNumParticles()});
        reciprocal_->get_properties().try_emplace(kName);
    }

    double execute(ContextImpl& context, bool forces, bool energy, bool direct, bool reciprocal) override {
        if (!meshes_) return stock_.execute(context, forces, energy, direct, reciprocal);
        const double stock_energy = stock_.execute(context, forces, energy, direct, false);
        if (!reciprocal || !(forces || energy)) return stock_energy;
        return stock_energy + translate_errors([&] {
                   const std::shared_ptr<void> scope = reciprocal_->make_context_guard();
                   const Meshes::Changes changes = meshes_->update(context, particles_);
                   if (changes.plans) reciprocal_->get_properties()[kName] = meshes_->describe();
                   return reciprocal_->compute(*meshes_, particles_, changes, forces, energy);
               });
    }

    void copyParametersToContext(ContextImpl& context, const NonbondedForce& force, int first_particle,
                                 int last_particle, int first_exception, int last_exception) override {
        stock_.copyParametersToContext(context, meshes_ ? copy_with_minimal_grids(force) : force, first_particle,
                                       last_particle, first_exception, last_exception);
        if (meshes_) particles_.read(force, {first_particle, last_particle + 1});
    }

    // These are OpenMM's own, which a script may pass on to another Context.
    void getPMEParameters(double& alpha, int& nx, int& ny, int& nz) const override {
        if (!meshes_) return stock_.getPMEParameters(alpha, nx, ny, nz);
        copy_pme_parameters(stock_parameters_[0], alpha, nx, ny, nz);
    }

    void getLJPMEParameters(double& alpha, int& nx, int& ny, int& nz) const override {
        if (stock_parameters_.size() < 2) return stock_.getLJPMEParameters(alpha, nx, ny, nz);
        copy_pme_parameters(stock_parameters_[1], alpha, nx, ny, nz);
    }

private:
    static void copy_pme_parameters(const Parameters& parameters, double& alpha, int& nx, int& ny, int& nz) {
        alpha = parameters.split.alpha;
        std::tie(nx, ny, nz) = std::tuple_cat(parameters.grid);
    }

    [[nodiscard]] Parameters get_stock_parameters(const System& system, const NonbondedForce& force,
                                                  Interaction kind) const {
        SpmeOptions mesh{.cutoff = force.getCutoffDistance(), .order = kStockOrder, .interaction = kind};
        OpenMM::NonbondedForceImpl::calcPMEParameters(system, force, mesh.alpha, mesh.grid[0], mesh.grid[1],
                                                      mesh.grid[2], kind == Interaction::Dispersion);
        for (int& points : mesh.grid) points = reciprocal_->round_up_grid_size(points);
        return Parameters::spme(mesh);
    }

    /// The stock kernel would allocate its grids, and clear them on every step, even if it never used them.
    const NonbondedForce& copy_with_minimal_grids(const NonbondedForce& force) {
        *proxy_force_ = force;
        proxy_force_->setPMEParameters(stock_parameters_.front().split.alpha, kMinGridSize, kMinGridSize, kMinGridSize);
        proxy_force_->setLJPMEParameters(stock_parameters_.back().split.alpha, kMinGridSize, kMinGridSize,
                                         kMinGridSize);
        return *proxy_force_;
    }

    ContextImpl& context_;
    MakeReciprocal make_;
    System proxy_system_;
    NonbondedForce* proxy_force_ = nullptr;  ///< The System owns it.
    OpenMM::Kernel owner_;
    CalcNonbondedForceKernel& stock_ = owner_.getAs<CalcNonbondedForceKernel>();
    std::unique_ptr<Reciprocal> reciprocal_;
    std::vector<Parameters> stock_parameters_;
    Particles particles_;
    std::optional<Meshes> meshes_;  ///< Absent if the force does not use PME.
};

bool is_marked(const System& system) {
    for (int k = 0; k < system.getNumForces(); ++k) {
        const auto* force = dynamic_cast<const OpenMM::CustomAngleForce*>(&system.getForce(k));
        if (force != nullptr && (force->getEnergyFunction() == kMarkerFunction || force->getName() == kName))
            return true;
    }
    return false;
}

class Factory final : public OpenMM::KernelFactory {
public:
    Factory(std::unique_ptr<OpenMM::KernelFactory> stock, MakeReciprocal make)
        : stock_(std::move(stock)), make_(make) {}

    OpenMM::KernelImpl* createKernelImpl(std::string name, const OpenMM::Platform& platform,
                                         ContextImpl& context) const override {
        OpenMM::KernelImpl* stock = stock_->createKernelImpl(name, platform, context);
        return is_marked(context.getSystem()) ? new NonbondedKernel(stock, context, make_) : stock;
    }

private:
    std::unique_ptr<OpenMM::KernelFactory> stock_;
    MakeReciprocal make_;
};

}  // namespace

void register_kernel_factory(const std::string& platform, std::unique_ptr<OpenMM::KernelFactory> stock,
                             MakeReciprocal make) {
    // The plugin reads OpenMM's internal classes, whose layout may change in any release.
    const std::string built_for = EWALDINE_OPENMM_VERSION;
    const std::string& loaded = OpenMM::Platform::getOpenMMVersion();
    if (built_for != loaded && built_for != loaded + ".0")
        throw OpenMMException("Ewaldine's plugin was built for OpenMM " + built_for + ", not " + loaded +
                              "; build it again");
    OpenMM::Platform::getPlatform(platform).registerKernelFactory(CalcNonbondedForceKernel::Name(),
                                                                  new Factory(std::move(stock), make));
}

}  // namespace ewaldine::openmm

// Without one of its own, OpenMM would find the platform's through this library, and register the platform again.
extern "C" EWALDINE_API void registerPlatforms() {}
