// A device that supplies a queue and a mesh, but no PairBackend.
#include <gtest/gtest.h>

#include "backend/assemble.hpp"
#include "plan/backend.hpp"
#include "plan/config.hpp"
#include "plan/devices.hpp"
#include "plan/pipeline.hpp"
#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

/// Forwards the required functions to a CPU queue, and keeps the defaults of the optional ones.
class MeshOnlyQueue final : public DeviceQueue {
public:
    explicit MeshOnlyQueue(std::unique_ptr<DeviceQueue> queue) : queue_(std::move(queue)) {}

    [[nodiscard]] std::unique_ptr<DeviceQueue> create_sibling() const override {
        return std::make_unique<MeshOnlyQueue>(queue_->create_sibling());
    }
    [[nodiscard]] std::unique_ptr<MeshBackend> create_mesh_backend(const Parameters& parameters, Precision precision,
                                                                   MeshExtent extent) const override {
        return queue_->create_mesh_backend(parameters, precision, extent);
    }
    void run(const ComputeArgs& args, double work, const Pipeline& pipeline) override {
        queue_->run(args, work, pipeline);
    }
    void begin_stage(Stage stage) override { queue_->begin_stage(stage); }
    void launch_elementwise(const ElementwiseKernel& kernel) override { queue_->launch_elementwise(kernel); }
    void* reserve_scratch_bytes(Scratch array, std::size_t bytes) override {
        return queue_->reserve_scratch_bytes(array, bytes);
    }
    void copy_bytes(void* target, const void* source, std::size_t bytes) override {
        queue_->copy_bytes(target, source, bytes);
    }
    [[nodiscard]] void* offset_address(void* address, std::ptrdiff_t bytes) const override {
        return queue_->offset_address(address, bytes);
    }
    void copy_grid(const GridView& source, const GridView& target) override { queue_->copy_grid(source, target); }
    Sums wait() override { return queue_->wait(); }
    [[nodiscard]] Statistics get_statistics() const override { return queue_->get_statistics(); }

private:
    std::unique_ptr<DeviceQueue> queue_;
};

Result compute_on_mesh_only_device(const System& system, const Request& request) {
    const PlanConfig config(system.lattice(), classic_parameters(), {}, nullptr);
    Backend backend(std::make_unique<MeshOnlyQueue>(make_queue(Device::cpu(), {})), nullptr, Precision::Double);
    backend.set_parameters(config.parameters, config.real_space);
    const ComputeArgs args = config.make_compute_args(system.atoms(), system.size(), request);
    backend.run(args,
                [&](const ComputeArgs& device_args, const PassState& pass) { run_pass(backend, device_args, pass); });
    return assemble(args, backend.queue->wait());
}

TEST(MeshOnlyDevice, GivesTheMeshSelfAndBackgroundTermsOfAWholeDevice) {
    System system = random_charges(200, kTriclinic, 1);
    system.charges[0] += 2;
    for (const Terms terms : {Terms::Mesh | Terms::Self | Terms::Background, Terms::Mesh, Terms::Background}) {
        Plan plan(system.lattice(), classic_parameters());
        const EwaldResult expected = compute(plan, system, terms);
        std::vector<Vector> forces(system.size(), {1, 1, 1});
        std::vector<double> potentials(system.size(), 1);
        const Result actual =
            compute_on_mesh_only_device(system, {.forces = vectors(forces[0].data(), forces.size()),
                                                 .potentials = scalars(potentials.data(), potentials.size()),
                                                 .virial = true,
                                                 .terms = terms});
        EXPECT_NE(expected.energy, 0);
        // This file's copy of `assemble` may contract other operations than the library's.
        const double rounding = 1e-14 * std::abs(expected.energy);
        EXPECT_NEAR(actual.energy, expected.energy, rounding);
        for (int c = 0; c < 9; ++c) EXPECT_NEAR(actual.virial[c / 3][c % 3], expected.virial[c / 3][c % 3], rounding);
        EXPECT_EQ(forces, expected.forces);
        EXPECT_EQ(potentials, expected.potentials);
    }
}

TEST(MeshOnlyDevice, RejectsThePairTermAndInvalidAtoms) {
    System system = random_charges(20, kTriclinic, 2);
    EXPECT_TRUE(throws_error([&] { compute_on_mesh_only_device(system, {}); }, "only the mesh"));
    system.charges[3] = NAN;
    EXPECT_TRUE(throws_error([&] { compute_on_mesh_only_device(system, {.terms = Terms::Self}); }, "charge of atom 3"));
}

}  // namespace
}  // namespace ewaldine::test
