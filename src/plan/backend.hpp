// The parts of one or two devices that a plan runs on.
#pragma once

#include <cstddef>
#include <memory>

#include "backend/device_queue.hpp"

namespace ewaldine {

/// A queue with its mesh and pair back ends. In mixed mode a second mesh, on the CPU, does the FFTs and the solve.
class Backend {
public:
    /// Has no mesh until `set_parameters` or `set_patch`.
    Backend(const PlanOptions& options, Precision working_precision);
    /// `host_queue` is null unless the mode is mixed.
    Backend(std::unique_ptr<DeviceQueue> device_queue, std::unique_ptr<DeviceQueue> host_queue,
            Precision working_precision);

    /// A back end on the same stream, with no mesh or exclusions yet.
    [[nodiscard]] Backend create_sibling(Precision sibling_precision) const;

    /// Replaces the mesh and the split. Changes nothing if it throws.
    void set_parameters(const Parameters& parameters, const RealSpaceSplit& split);
    /// The same for part of a distributed grid.
    void set_patch(const Parameters& parameters, const RealSpaceSplit& split);

    /// As DeviceQueue::run.
    void run(const ComputeArgs& args, const DeviceQueue::Pipeline& pipeline);

    // As in MeshBackend, on whichever device does the step.
    void convolve(const ConvolveArgs& args);
    void run_step(GridStep step);
    void solve(const ConvolveArgs& args);
    [[nodiscard]] GridView get_grid(GridKind kind) const;

    Precision precision;
    std::unique_ptr<DeviceQueue> queue;
    std::unique_ptr<MeshBackend> mesh;
    std::unique_ptr<PairBackend> pairs;

private:
    void replace_mesh(const Parameters& parameters, const RealSpaceSplit& split, MeshExtent extent);

    std::unique_ptr<DeviceQueue> host_queue_;  ///< Null unless the mode is mixed.
    std::unique_ptr<MeshBackend> host_mesh_;
    double grid_work_ = 0;  ///< These two add up to the `work` of DeviceQueue::run.
    double atom_work_ = 0;
};

/// The share of the grid in the `work` of DeviceQueue::run.
inline double estimate_grid_work(double point_count) { return point_count / 8; }

/// Copy one member of the sums from and to the device. `offset` is its offsetof in Sums. They block.
template <class T>
T download_sum(DeviceQueue& queue, Sums* sums, std::ptrdiff_t offset) {
    T value;
    queue.copy_bytes(&value, queue.offset_address(sums, offset), sizeof value);
    return value;
}

template <class T>
void upload_sum(DeviceQueue& queue, Sums* sums, std::ptrdiff_t offset, const T& value) {
    queue.copy_bytes(queue.offset_address(sums, offset), &value, sizeof value);
}

}  // namespace ewaldine
