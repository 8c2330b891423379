#pragma once

#include <vector>

#include "backend/communicator.hpp"

namespace ewaldine::distributed {

/// The atoms of all of a group's ranks, in the host memory of its first. Statistics of neighbourhoods need them
/// together.
class GatheredAtoms {
public:
    /// Collective. Each rank passes any number of parts with `set_count` sets of charges; device arrays are read after
    /// the work on `stream`. Throws on every rank if an atom is invalid on one.
    GatheredAtoms(Communicator& communicator, const Group& group, std::span<const Atoms> parts, std::size_t set_count,
                  void* stream);
    GatheredAtoms(const GatheredAtoms&) = delete;
    GatheredAtoms& operator=(const GatheredAtoms&) = delete;

    [[nodiscard]] std::size_t get_total_count() const { return total_count_; }
    /// On the group's first rank only.
    [[nodiscard]] const Atoms& get_atoms() const { return atoms_; }

private:
    std::size_t total_count_ = 0;
    std::vector<double> values_;  ///< Each atom's position, and then its charges.
    std::vector<ConstView> charge_sets_;
    Atoms atoms_;
};

}  // namespace ewaldine::distributed
