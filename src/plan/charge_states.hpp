// A call with several sets of charges.
//
// Where few atoms differ, all atoms take one pass with the weighted mean of the charges, and so share its sort and its
// window weights. The energy is quadratic, so the rest involves the perturbed atoms alone. On the mesh it is that of
// each state's difference from the mean. The pair term is singular, and would cancel badly between two atoms that are
// never charged together, so there the first pass leaves out all pairs of perturbed atoms, and each state adds its own.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "plan/backend.hpp"

namespace ewaldine {

class ChargeStates {
public:
    /// `side` returns a second back end with the same parameters, for the perturbed atoms.
    void run(Backend& backend, const std::function<Backend&()>& side, std::span<const Exclusion> exclusions,
             const ComputeArgs& args, const PassState& pass);

    /// Discards the cached list of perturbed atoms. Call it when the back ends or the exclusions change.
    void invalidate_cache() { atoms_ = 0; }

private:
    /// Writes the weighted mean charges, and returns whether the perturbed atoms are few enough for separate passes.
    bool mix_charges(Backend& backend, const ComputeArgs& args, const View& mean);
    void list_perturbed(Backend& backend, const std::uint8_t* found, int atoms);
    [[nodiscard]] ExclusionList get_perturbed_exclusions(std::span<const Exclusion> exclusions) const;

    int atoms_ = 0;  ///< Of the call that the rest is from.
    bool has_few_perturbed_ = false;
    std::vector<int> ids_;
    bool side_has_exclusions_ = false;
    /// On the device, if there are few.
    const std::uint8_t* perturbed_ = nullptr;
    const int* device_ids_ = nullptr;
};

}  // namespace ewaldine
