#include "parameters/choose.hpp"
#include "core/access.hpp"
#include "distributed/collective_check.hpp"
#include "distributed/gathered_atoms.hpp"
#include "plan/devices.hpp"

namespace ewaldine {

using namespace distributed;

Parameters choose_parameters(const Ranks& ranks, const Atoms& atoms, const Cell& cell, const ChooseOptions& options) {
    Communicator communicator(ranks);
    const Group& world = communicator.get_world_group();
    const std::size_t states = get_charge_sets(atoms).size();
    run_checked_collective(communicator, world, Call::Choose, [&](CollectiveCheck& check) {
        validate(options);
        validate(atoms);
        check.add(cell);
        check.hash_combine(CollectiveCheck::kRequest, {static_cast<double>(states)});
        check.hash_combine(CollectiveCheck::kParameters,
                           {options.tolerance, options.cutoff.value_or(0), options.alpha.value_or(0),
                            options.thickness.value_or(0), options.split ? 1.0 + static_cast<int>(*options.split) : 0,
                            static_cast<double>(options.precision), static_cast<double>(options.interaction)});
    });
    const GatheredAtoms gathered(communicator, world, {&atoms, 1}, states, nullptr);

    Parameters chosen;
    run_checked_collective(
        communicator, world, Call::Prepare,
        [&](CollectiveCheck& /*check*/) {
            if (communicator.rank() != 0) return;
            ChooseOptions global_options = options;
            global_options.exclusions = {};
            global_options.probes = {};
            global_options.threads = std::max(options.threads, 1);  // The other ranks busy-wait on their cores.
            chosen = choose_parameters(gathered.get_atoms(), cell, global_options);
        },
        true);
    return communicator.all_gather<Parameters>(world, {&chosen, 1})[0];
}

}  // namespace ewaldine
