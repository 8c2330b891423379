#include "plan/backend.hpp"

#include <utility>

#include "plan/devices.hpp"
#include "plan/uniform_terms_backend.hpp"

namespace ewaldine {

Backend::Backend(const PlanOptions& options, Precision working_precision)
    : Backend(make_queue(options.device, options), options.mixed ? make_queue(Device::cpu(), options) : nullptr,
              working_precision) {}

Backend::Backend(std::unique_ptr<DeviceQueue> device_queue, std::unique_ptr<DeviceQueue> host_queue,
                 Precision working_precision)
    : precision(working_precision),
      queue(std::move(device_queue)),
      pairs(queue->create_pair_backend(precision)),
      host_queue_(std::move(host_queue)) {
    if (!pairs) pairs = make_uniform_terms_backend(*queue);
}

Backend Backend::create_sibling(Precision sibling_precision) const {
    return {queue->create_sibling(), host_queue_ ? host_queue_->create_sibling() : nullptr, sibling_precision};
}

void Backend::set_parameters(const Parameters& parameters, const RealSpaceSplit& split) {
    auto host_mesh = host_queue_ ? host_queue_->create_mesh_backend(parameters, precision, MeshExtent::Whole) : nullptr;
    replace_mesh(parameters, split, MeshExtent::Whole);
    host_mesh_ = std::move(host_mesh);
}

void Backend::set_patch(const Parameters& parameters, const RealSpaceSplit& split) {
    replace_mesh(parameters, split, MeshExtent::Patch);
}

void Backend::replace_mesh(const Parameters& parameters, const RealSpaceSplit& split, MeshExtent extent) {
    mesh = queue->create_mesh_backend(parameters, precision, extent);
    pairs->set_split(split);
    grid_work_ = estimate_grid_work(1.0 * parameters.grid[0] * parameters.grid[1] * parameters.grid[2]);
}

void Backend::run(const ComputeArgs& args, const DeviceQueue::Pipeline& pipeline) {
    const double point_count = args.count + static_cast<double>(args.probes.positions.count);
    atom_work_ = point_count * (has(args.terms, Terms::Pairs) ? 8.0 : 1.0) +
                 static_cast<double>(args.potential_grid.values.count);
    queue->run(args, atom_work_ + grid_work_, pipeline);
}

void Backend::convolve(const ConvolveArgs& args) {
    if (!host_mesh_) return mesh->convolve(args);
    convolve_stepwise(args, [&](GridStep step) { run_step(step); }, [&] { solve(args); });
}

void Backend::run_step(GridStep step) {
    if (!host_mesh_ || step == GridStep::LoadChargeGrid || step == GridStep::StorePotentialGrid)
        return mesh->run_step(step);
    const GridView device_grid = mesh->get_grid(GridKind::Real);
    const GridView host_grid = host_mesh_->get_grid(GridKind::Real);
    if (step == GridStep::ForwardFft) queue->copy_grid(device_grid, host_grid);
    host_queue_->run({}, atom_work_ + grid_work_,
                     [&](const ComputeArgs& /*args*/, const PassState& /*pass*/) { host_mesh_->run_step(step); });
    if (step == GridStep::InverseFft) queue->copy_grid(host_grid, device_grid);
}

void Backend::solve(const ConvolveArgs& args) {
    if (!host_mesh_) return mesh->solve(args);
    host_queue_->run({}, atom_work_ + grid_work_, [&](const ComputeArgs& /*args*/, const PassState& pass) {
        ConvolveArgs host_args = args;
        if (args.sums != nullptr) host_args.sums = pass.sums;
        host_mesh_->solve(host_args);
    });
    if (args.sums != nullptr) upload_sum(*queue, args.sums, offsetof(Sums, mesh), host_queue_->wait().mesh);
}

GridView Backend::get_grid(GridKind kind) const {
    return (host_mesh_ && kind == GridKind::Fourier ? host_mesh_ : mesh)->get_grid(kind);
}

}  // namespace ewaldine
