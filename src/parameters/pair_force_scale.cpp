#include "parameters/pair_force_scale.hpp"

#include "math/split.hpp"

namespace ewaldine {
namespace {

// In spacings. At a search distance the force is 64 units (Coulomb) or 13 (dispersion). Farther pairs affect rounding
// only if they are common, and then the samples include them.
constexpr double kCoulombSearchDistance = 1.0 / 8;
constexpr double kDispersionSearchDistance = 0.9;
constexpr double kSampleDistance = 1.5;

/// The search stops after this many close pairs for each charge, and reports forces that need double precision.
constexpr double kMaxClosePairsPerCharge = 100;
constexpr double kOverlapForce = 1e10;

}  // namespace

PairForceScale::PairForceScale(Interaction interaction, double spacing)
    : is_dispersion_(interaction == Interaction::Dispersion),
      spacing_(spacing),
      search_distance_(spacing * (is_dispersion_ ? kDispersionSearchDistance : kCoulombSearchDistance)) {}

void PairForceScale::add_sample(const Bins& bins, int centre, std::span<const Bins::Neighbour> neighbours,
                                double weight) {
    const Bins::Charge& sample = bins.charges()[centre];
    for (const auto& [index, r2] : neighbours) {
        // The search omits a charge's own images. Their forces cancel, but not their rounding.
        if (r2 > square(kSampleDistance * spacing_) || (r2 <= square(search_distance_) && index != centre)) continue;
        const Bins::Charge& other = bins.charges()[index];
        pairs_.push_back({sample.atom, other.atom, r2, weight * square(1.0 * sample.charge * other.charge)});
    }
}

double PairForceScale::estimate(Bins& bins, const ExclusionListView& exclusions) const {
    const auto compute_force = [&](int atom, int other, double r2) {
        double scale = 1;
        for (int entry = exclusions.begin(atom); entry < exclusions.end(atom); ++entry) {
            if (exclusions.partners[entry] == other)
                scale = exclusions.scales == nullptr ? 0 : exclusions.scales[entry];
        }
        const double r = std::max(std::sqrt(r2) / spacing_, 1e-6);
        return scale * r * compute_bare_term(is_dispersion_, 1 / r).force;
    };
    const auto count = static_cast<double>(bins.charges().size());
    const std::optional<double> close_pair_sum =
        bins.sum_square_close_forces(search_distance_, kMaxClosePairsPerCharge * count, compute_force);
    if (!close_pair_sum) return kOverlapForce;
    // The integral of 4 pi r^2 / r^4 from the sample distance outwards. Dispersion's is negligible.
    double sum = *close_pair_sum / count + (is_dispersion_ ? 0 : 4 * kPi / kSampleDistance);
    for (const auto& [atom, other, r2, weight] : pairs_) sum += weight * square(compute_force(atom, other, r2));
    return std::sqrt(sum);
}

}  // namespace ewaldine
