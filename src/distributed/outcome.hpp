#pragma once

#include "plan/backend.hpp"
#include "plan/devices.hpp"

namespace ewaldine::distributed {

/// Ends a rank's step: writes the states' energies, enqueues the call's signals, and waits if it has outputs in host
/// memory. Returns the requested parts of `result`.
inline Result finalize_step(Backend& backend, const ComputeArgs& args, std::span<const double> state_energies,
                            Result result) {
    DeviceQueue& queue = *backend.queue;
    ComputeArgs last{.signals = args.signals, .states = {.energies = args.states.energies}};
    last.signals.positions_ready = nullptr;
    if (last.states.energies.data != nullptr || last.signals.forces_ready != nullptr ||
        last.signals.callback != nullptr) {
        backend.run(last, [&](const ComputeArgs& device_args, const PassState& /*pass*/) {
            const View& target = device_args.states.energies;
            if (target.data == nullptr) return;
            const View energies = queue.reserve_scratch_view(Scratch::Charges, target.count, 1, Precision::Double);
            queue.copy_bytes(energies.data, state_energies.data(), target.count * sizeof(double));
            queue.launch_elementwise(WriteArray{{static_cast<int>(target.count)}, energies, target, 1, false});
        });
    }
    if (any_output(args, is_on_host)) queue.wait();
    if (!args.energy) result = {.terms = {}, .virial = result.virial};
    if (!args.virial) result.virial = {};
    return result;
}

}  // namespace ewaldine::distributed
