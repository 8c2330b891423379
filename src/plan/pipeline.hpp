// The stages for one set of charges, written once for every device. Call these within Backend::run.
#pragma once

#include "plan/backend.hpp"
#include "plan/stage_args.hpp"

namespace ewaldine {

/// Validates the probes, and checks that all points fit in a slab's thickness.
void check_geometry(DeviceQueue& queue, const ComputeArgs& args, const PassState& pass);

/// Enqueues the stages that `args` needs. With `keep_potentials`, returns a scratch array with this pass's potentials.
ConstView run_pass(Backend& backend, const ComputeArgs& args, const PassState& pass, bool keep_potentials = false);

/// Writes the outputs of a call without atoms.
void write_zeros(DeviceQueue& queue, const ComputeArgs& args);

/// Returns the device address of `cell`'s reduced basis, in the scratch array `array`, or null if `cell` has no
/// vectors.
const Lattice* read_reduced_lattice(DeviceQueue& queue, const DeviceCell& cell, const Lattice& fallback, Scratch array);

}  // namespace ewaldine
