// The statistics of a configuration that determine the error and cost of a set of parameters.
#pragma once

#include <array>
#include <cstddef>

#include "core/exclusion_list.hpp"
#include "ewaldine/parameters.hpp"
#include "math/lattice.hpp"
#include "parameters/arrangement.hpp"
#include "parameters/pair_force_scale.hpp"

namespace ewaldine {

/// Estimated from the neighbourhoods of a deterministic sample of the charged atoms. Neutral atoms are ignored.
class SystemStatistics {
public:
    /// The atoms are in host memory. With several states, each statistic is the worst case. The exclusions only
    /// affect `force`. Throws if an atom is not finite.
    SystemStatistics(const Atoms& atoms, const Cell& cell, Interaction interaction = Interaction::Coulomb,
                     std::span<const Exclusion> exclusions = {}, const ParallelFor& parallel_for = serial_for);

    [[nodiscard]] Interaction interaction() const { return interaction_; }
    /// The extent of the atoms along a slab's open axis.
    [[nodiscard]] double thickness() const { return thickness_; }
    [[nodiscard]] std::size_t get_charged_count() const { return count_; }
    [[nodiscard]] double mean_square_charge() const { return mean_square_; }
    [[nodiscard]] double kurtosis() const { return kurtosis_; }
    /// d in the tolerance's units, or a little more where the atoms are clustered.
    [[nodiscard]] double spacing() const { return spacing_; }

    [[nodiscard]] Arrangement get_arrangement() const { return arrangement_; }
    /// Whether the forces were large enough for the exclusions to be looked up.
    [[nodiscard]] bool depends_on_exclusions() const { return depends_on_exclusions_; }

    /// Rough sizes of the large-scale potential and of the forces between close neighbours, in the tolerance's units.
    [[nodiscard]] double potential() const { return potential_; }
    [[nodiscard]] double force() const { return force_; }

    /// The mean number of charges within a distance of a charge, and its inverse.
    [[nodiscard]] double neighbours(double distance) const;
    [[nodiscard]] double get_radius_for_neighbour_count(double neighbours) const;

    /// The highest density of squared charge in any sphere of at least `radius` around a charge,
    /// in units of <q^2> / d^3.
    [[nodiscard]] double crowding(double radius) const;

private:
    explicit SystemStatistics(Interaction interaction) : interaction_(interaction) {}
    void measure(const Atoms& atoms, const Lattice& reduced_lattice,
                 const std::function<ExclusionListView()>& get_exclusions, const ParallelFor& parallel_for);
    void measure_charges(const Atoms& atoms, const Lattice& reduced_lattice);
    void measure_spacing(const Bins& bins);
    void measure_neighbourhoods(const Bins& bins, PairForceScale& force_scale);
    void measure_crowding(ShellProfile square_charge);
    void measure_force(Bins& bins, const PairForceScale& force_scale,
                       const std::function<ExclusionListView()>& get_exclusions);
    void merge_worst_case(const SystemStatistics& other);

    Interaction interaction_;
    double thickness_ = 0;
    std::size_t count_ = 0;
    double mean_square_ = 0;
    double kurtosis_ = 1;
    double spacing_ = 0;
    Arrangement arrangement_{.is_ordered = true};
    bool depends_on_exclusions_ = false;
    double potential_ = 0;
    double force_ = 0;
    double density_ = 0;
    double radius_ = 0;
    ShellProfile neighbours_{};
    ShellProfile crowding_{};
};

}  // namespace ewaldine
