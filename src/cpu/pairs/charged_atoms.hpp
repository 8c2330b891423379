#pragma once

#include "backend/stage_args.hpp"
#include "cpu/pairs/position_kernels.hpp"
#include "cpu/runtime/counting_sort.hpp"

namespace ewaldine::cpu {

/// Separates the atoms that enter the Coulomb neighbour list from the uncharged ones, which may be most of all.
class ChargedAtoms {
public:
    void partition(const ParallelExecutor& executor, const PairArgs& args);

    /// Whether the last partition suits `args`: no uncharged atom has gained a charge, and the atom count and the
    /// perturbed atoms are the same.
    [[nodiscard]] bool is_current(const ParallelExecutor& executor, const PairArgs& args) const;

    [[nodiscard]] AtomSubset get_charged() const { return {ids_.data(), charged_count_}; }
    [[nodiscard]] AtomSubset get_uncharged() const { return {ids_.data() + charged_count_, count_ - charged_count_}; }

private:
    CountingSort sorter_;
    Buffer<int> ids_;
    Buffer<std::uint8_t> perturbed_;
    bool has_perturbed_ = false;
    int count_ = -1;
    int charged_count_ = 0;
};

}  // namespace ewaldine::cpu
