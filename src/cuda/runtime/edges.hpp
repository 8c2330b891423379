// The prologue and epilogue kernels of a call. All pointers are device addresses.
#pragma once

#include "backend/compute_args.hpp"
#include "cuda/runtime/kernel_status.hpp"
#include "cuda/runtime/runtime.hpp"

namespace ewaldine::cuda {

/// Validates `args.device_cell`, and writes it to `lattice` in the grid's basis.
void read_cell(const Context& context, const ComputeArgs& args, Lattice* lattice, const KernelStatusRef& status_ref);

/// Writes the call's result to `target`, a device address that may be null, and checks the graph's epoch.
void write_result(const Context& context, const ComputeArgs& args, const Sums* sums, Result* target,
                  const KernelStatusRef& status_ref);

/// Copies the minimum valid epochs from `epochs` to `target` in stream order. `target->error` is unchanged.
void write_epochs(const Context& context, const Status& epochs, Status* target);

/// Either array may be in mapped host memory.
void copy_array(const Context& context, const ConstView& source, const View& target, int components, bool accumulate);

}  // namespace ewaldine::cuda
