#include "cuda/runtime/edges.hpp"

#include "backend/assemble.hpp"
#include "cuda/runtime/launch.cuh"

namespace ewaldine::cuda {

namespace {

/// An invalid cell is replaced by `fallback`, the plan's cell, so that later kernels stay in bounds.
__global__ void check_cell(const DeviceCell cell, const Lattice fallback, Lattice* lattice,
                           const KernelStatusRef status_ref) {
    await_previous_kernel();
    const Matrix vectors = cell.load_vectors();
    // The two long chains of divisions run concurrently, in different warps.
    if (threadIdx.x == 0) {
        const bool usable = spans_volume(vectors);
        if (!usable) report_error(status_ref.error(), pack_error(ErrorKind::Cell));
        *lattice = usable ? Lattice(multiply(cell.transform, vectors)) : fallback;
    } else if (threadIdx.x == kWarp && bound_strain(cell.reference, vectors) > cell.strain) {
        report_error(status_ref.error(), pack_error(ErrorKind::Strain));
    }
}

__global__ void assemble_result(const __grid_constant__ ComputeArgs args, const Sums* sums, Result* target,
                                const KernelStatusRef status_ref) {
    await_previous_kernel();
    const double valid = get_validity_factor(status_ref);
    if (target == nullptr) return;
    const Result result = assemble(args, *sums);
    std::array<double, sizeof(Result) / sizeof(double)> values;
    memcpy(&values, &result, sizeof result);
    for (std::size_t k = 0; k < args.get_result_size(); ++k) reinterpret_cast<double*>(target)[k] = valid * values[k];
}

__global__ void store_epochs(const Status epochs, Status* target) {
    await_previous_kernel();
    target->min_epoch = epochs.min_epoch;
    target->min_epoch_with_host_cell = epochs.min_epoch_with_host_cell;
}

/// Adjacent lanes access adjacent elements, so that transfers to and from mapped host memory coalesce.
__global__ void copy_elements(const ConstView source, const View target, int components, bool accumulate) {
    await_previous_kernel();
    for (std::ptrdiff_t element = thread_index(); element < components * static_cast<std::ptrdiff_t>(source.count);
         element += thread_count()) {
        const std::ptrdiff_t atom = element / components;
        const int component = static_cast<int>(element % components);
        store(target, atom, component, load(source, atom, component), accumulate);
    }
}

}  // namespace

void read_cell(const Context& context, const ComputeArgs& args, Lattice* lattice, const KernelStatusRef& status_ref) {
    launch(context, check_cell, {1, 2 * kWarp}, args.device_cell, args.grid_lattice, lattice, status_ref);
}

void write_result(const Context& context, const ComputeArgs& args, const Sums* sums, Result* target,
                  const KernelStatusRef& status_ref) {
    launch(context, assemble_result, {1, 1}, args, sums, target, status_ref);
}

void write_epochs(const Context& context, const Status& epochs, Status* target) {
    launch(context, store_epochs, {1, 1}, epochs, target);
}

void copy_array(const Context& context, const ConstView& source, const View& target, int components, bool accumulate) {
    launch(context, copy_elements, get_grid_stride_config(context, source.count * components, 256), source, target,
           components, accumulate);
}

}  // namespace ewaldine::cuda
