// OpenMM's CPU platform. The plans work on its threads, and on its double-precision positions and forces.
#include <CpuKernelFactory.h>
#include <CpuPlatform.h>

#include "kernel.hpp"

namespace ewaldine::openmm {
namespace {

static_assert(sizeof(OpenMM::Vec3) == sizeof(Vector));

class CpuReciprocal final : public Reciprocal {
public:
    explicit CpuReciprocal(OpenMM::ContextImpl& context)
        : state_(*static_cast<OpenMM::ReferencePlatform::PlatformData*>(context.getPlatformData())),
          data_(OpenMM::CpuPlatform::getPlatformData(context)) {}

    PlanOptions initialize(OpenMM::CalcNonbondedForceKernel& stock, const OpenMM::System& system,
                           const OpenMM::NonbondedForce& force) override {
        stock.initialize(system, force);
        const auto start = [](void* pool, void (*work)(void*), void* data) {
            static_cast<OpenMM::ThreadPool*>(pool)->execute([=](OpenMM::ThreadPool&, int) { work(data); });
        };
        const auto finish = [](void* pool) { static_cast<OpenMM::ThreadPool*>(pool)->waitForThreads(); };
        return {.precision = Precision::Single,
                .threads = data_.threads.getNumThreads(),
                .thread_pool = {start, finish, &data_.threads}};
    }

    [[nodiscard]] int round_up_grid_size(int points) const override {
        for (points = std::max(points, 1);; ++points) {
            int remainder = points;
            for (const int prime : {2, 3, 5, 7}) {
                while (remainder % prime == 0) remainder /= prime;
            }
            if (remainder == 1 || remainder == 11) return points;
        }
    }

    std::map<std::string, std::string>& get_properties() override { return data_.propertyValues; }

    double compute(Meshes& meshes, const Particles& particles, const Meshes::Changes& /*changes*/, bool forces,
                   bool energy) override {
        const auto make_view = [](std::vector<OpenMM::Vec3>& array) { return vectors(&array[0][0], array.size()); };
        const Request request{.forces = forces ? make_view(*state_.forces) : View{},
                              .accumulate = true,
                              .energy = energy,
                              .terms = kReciprocalTerms};
        double total = 0;
        for (std::size_t k = 0; k < meshes.get_meshes().size(); ++k) {
            const std::vector<double>& values = particles.coefficients()[k];
            if (std::optional<Plan>& plan = meshes.get_meshes()[k].plan)
                total += plan->compute({make_view(*state_.positions), scalars(values.data(), values.size())}, request)
                             .energy;
        }
        return total;
    }

private:
    OpenMM::ReferencePlatform::PlatformData& state_;
    OpenMM::CpuPlatform::PlatformData& data_;
};

}  // namespace
}  // namespace ewaldine::openmm

extern "C" EWALDINE_API void registerKernelFactories() {
    using namespace ewaldine::openmm;
    register_kernel_factory("CPU", std::make_unique<OpenMM::CpuKernelFactory>(),
                            [](OpenMM::ContextImpl& context) -> std::unique_ptr<Reciprocal> {
                                return std::make_unique<CpuReciprocal>(context);
                            });
}
