// The RMS size of the pair forces on a charge, in the tolerance's units. Single precision rounds in proportion to it.
#pragma once

#include "core/exclusion_list.hpp"
#include "parameters/bins.hpp"

namespace ewaldine {

/// The closest pairs are all searched for, since one can outweigh every other force. The rest come from samples.
class PairForceScale {
public:
    /// `spacing` is the tolerance's d, in the unit of length of the bins.
    PairForceScale(Interaction interaction, double spacing);

    /// `weight` is the fraction of all charges that the sample represents.
    void add_sample(const Bins& bins, int centre, std::span<const Bins::Neighbour> neighbours, double weight);

    /// Returns the RMS pair force. Reorders the charges within crowded bins.
    [[nodiscard]] double estimate(Bins& bins, const ExclusionListView& exclusions) const;

private:
    struct SampledPair {
        int atom;
        int other;
        double r2;
        double weight;  ///< The sample's, times both charges squared.
    };

    bool is_dispersion_;
    double spacing_;
    double search_distance_;
    std::vector<SampledPair> pairs_;
};

}  // namespace ewaldine
