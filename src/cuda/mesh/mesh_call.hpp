#pragma once

#include "backend/stage_args.hpp"
#include "cuda/runtime/kernel_status.hpp"
#include "cuda/runtime/runtime.hpp"

namespace ewaldine::cuda {

/// A stage's arguments, with the stream and the error status that its kernels use.
template <class Args>
struct MeshCall {
    const Context& context;
    const Args& args;
    KernelStatusRef status_ref;
};

using SpreadCall = MeshCall<SpreadArgs>;
using ConvolveCall = MeshCall<ConvolveArgs>;
using GatherCall = MeshCall<GatherArgs>;

/// A device address, or null if no sums are requested.
inline EnergySum* get_mesh_sum(const ConvolveCall& call) {
    return call.args.sums != nullptr ? &call.args.sums->mesh : nullptr;
}

/// The doubles per point of the charge grid. Each accumulates multiples of one power of two, so the sums are exact and
/// independent of their order.
template <class Real>
inline constexpr int kLimbs = sizeof(Real) == sizeof(float) ? 1 : 2;

}  // namespace ewaldine::cuda
