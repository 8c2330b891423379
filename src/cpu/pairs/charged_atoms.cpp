#include "cpu/pairs/charged_atoms.hpp"

#include "cpu/runtime/reduce_range.hpp"

namespace ewaldine::cpu {

void ChargedAtoms::partition(const ParallelExecutor& executor, const PairArgs& args) {
    count_ = -1;
    int* ids = ids_.reserve(args.count);
    const auto is_charged = [charges = args.atoms.charges, mask = args.perturbation_mask](int atom) {
        return mask.is_charged(atom, load(charges, atom));
    };
    sorter_.count(executor, args.count, 2, [&](int begin, int end, int* counters) {
        int count = 0;
        for (int i = begin; i < end; ++i) count += is_charged(i) ? 1 : 0;
        counters[0] = count;
        counters[1] = end - begin - count;
    });
    sorter_.for_each_chunk(executor, [&](int begin, int end, const int* counters) {
        int next_charged = counters[0];
        int next_uncharged = counters[1];
        for (int i = begin; i < end; ++i) ids[is_charged(i) ? next_charged++ : next_uncharged++] = i;
    });
    has_perturbed_ = args.perturbation_mask.perturbed != nullptr;
    if (has_perturbed_) std::copy_n(args.perturbation_mask.perturbed, args.count, perturbed_.reserve(args.count));
    charged_count_ = sorter_.starts()[1];
    count_ = args.count;
}

bool ChargedAtoms::is_current(const ParallelExecutor& executor, const PairArgs& args) const {
    const std::uint8_t* perturbed = args.perturbation_mask.perturbed;
    if (args.count != count_ || has_perturbed_ != (perturbed != nullptr)) return false;
    if (has_perturbed_ && !std::equal(perturbed, perturbed + count_, perturbed_.data())) return false;
    const AtomSubset uncharged = get_uncharged();
    if (uncharged.count == 0) return true;
    std::atomic<bool> has_new_charge = false;
    visit_range(executor, uncharged.count, [&](int k) {
        if (load(args.atoms.charges, uncharged.ids[k]) != 0) has_new_charge.store(true, std::memory_order_relaxed);
    });
    return !has_new_charge;
}

}  // namespace ewaldine::cpu
