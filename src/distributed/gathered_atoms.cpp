#include "distributed/gathered_atoms.hpp"

#include <numeric>
#include <utility>

#include "core/access.hpp"
#include "core/packed_error.hpp"
#include "distributed/collective_check.hpp"
#include "plan/devices.hpp"

namespace ewaldine::distributed {

GatheredAtoms::GatheredAtoms(Communicator& communicator, const Group& group, std::span<const Atoms> parts,
                             std::size_t set_count, void* stream) {
    std::size_t local_count = 0;
    for (const Atoms& part : parts) local_count += part.positions.count;
    const std::vector<std::size_t> counts = communicator.all_gather<std::size_t>(group, {&local_count, 1});
    total_count_ = std::accumulate(counts.begin(), counts.end(), std::size_t{0});
    check_count(total_count_, kMaxAtoms, "atoms on all ranks");

    const bool is_first = group.index == 0;
    const std::size_t width = 3 + set_count;
    run_checked_collective(communicator, group, Call::Prepare, [&](CollectiveCheck& /*check*/) {
        values_.resize((is_first ? total_count_ : local_count) * width);
        double* value = values_.data();
        for (const Atoms& part : parts) {
            const HostAtoms host(part, stream);
            for (int i = 0; std::cmp_less(i, part.positions.count); ++i) {
                const Vector r = load_vector(host.atoms().positions, i);
                value = std::ranges::copy(r, value).out;
                for (const ConstView& charges : get_charge_sets(host.atoms())) {
                    *value++ = load(charges, i);
                    throw_if_error(get_atom_error(i, std::isfinite(dot(r, r)), is_usable_charge(load(charges, i))));
                }
            }
        }
    });
    if (!is_first) {
        communicator.send(group.members[0], Tag::Group, values_.data(), values_.size() * sizeof(double));
        return;
    }
    for (std::size_t peer = 1, offset = counts[0]; peer < counts.size(); offset += counts[peer++])
        communicator.receive(group.members[peer], Tag::Group, values_.data() + offset * width,
                             counts[peer] * width * sizeof(double));

    const auto stride = static_cast<std::ptrdiff_t>(width);
    for (std::size_t k = 0; k < set_count; ++k)
        charge_sets_.push_back(scalars(total_count_ == 0 ? nullptr : &values_[3 + k], total_count_, stride));
    atoms_ = {vectors(values_.data(), total_count_, stride), {}, charge_sets_};
    // As one charge state, the set's statistics would be measured twice.
    if (set_count == 1) atoms_ = {atoms_.positions, charge_sets_[0]};
}

}  // namespace ewaldine::distributed
