// The Lennard-Jones part of a call, for every device.
#pragma once

#include <memory>
#include <optional>

#include "plan/backend.hpp"
#include "plan/config.hpp"

namespace ewaldine {

/// Owns a plan's Lennard-Jones model, its back end and, for LongRange::Mesh, the dispersion mesh.
class LennardJonesPipeline {
public:
    /// Throws if `parameters` is invalid, or does not suit the plan's cell.
    LennardJonesPipeline(const LennardJones& parameters, const PlanConfig& config);

    /// Call it before each call's `run`. It creates or updates whatever is out of date, which may block.
    /// `exclusions` are canonical, and within range.
    void prepare(const PlanConfig& config, Backend& backend, std::span<const Exclusion> exclusions, const Atoms& atoms);
    /// Call it when the plan's exclusions or precision have changed.
    void invalidate_backend() { backend_.reset(); }

    /// Within DeviceQueue::run, before the Coulomb terms: computes the pairs on an auxiliary stream. Returns
    /// PassState::added_forces, which `finish` must get too.
    const void* start(const PlanConfig& config, DeviceQueue& queue, const ComputeArgs& args);
    /// After the Coulomb terms have written their outputs: adds to those, and to the sums.
    void finish(DeviceQueue& queue, const ComputeArgs& args, const PassState& pass);

    void reset_mesh_sort() {
        if (mesh_) mesh_->backend.mesh->reset_sort();
    }

    /// Null before the first call.
    [[nodiscard]] NeighbourListControl* get_neighbour_list() const {
        return backend_ ? &backend_->get_neighbour_list() : nullptr;
    }

private:
    struct DispersionMesh {
        PlanConfig config;
        Backend backend;
    };

    void prepare_mesh(const PlanConfig& config, Backend& backend, std::span<const Exclusion> exclusions,
                      const Atoms& atoms);
    /// Returns the arguments from which `sums` give the mesh's energy and virial.
    ComputeArgs run_mesh(const ComputeArgs& args, double weight, Sums* sums);

    std::shared_ptr<const LennardJonesModel> model_;
    std::unique_ptr<LennardJonesBackend> backend_;
    std::optional<DispersionMesh> mesh_;
    LennardJonesArgs started_args_;
};

}  // namespace ewaldine
