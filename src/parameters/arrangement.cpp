#include "parameters/arrangement.hpp"

#include <utility>

namespace ewaldine {
namespace {

/// Every score is in standard deviations of its value for random charges, and fails above this one. A false positive
/// only costs a measurement.
constexpr double kSignificance = 6;

/// Fewer effective charges, N / kurtosis, do not fill a neighbourhood.
constexpr double kMinTestableCount = kDensityNeighbour;

/// Standardises a sum of `count` squared normal deviates.
double score_chi_square(double sum, double count) { return (sum - count) / std::sqrt(2 * count); }

}  // namespace

/// The highest chi-square over the shells of any octave in distance.
double ArrangementTest::Fluctuations::score_shells() const {
    ShellProfile terms;
    double octave_sum = 0;
    double max_value = 0;
    for (int shell = 0; shell < kShells; ++shell) {
        terms[shell] = variance[shell] > 0 ? square(excess[shell]) / variance[shell] : 0;
        octave_sum += terms[shell] - (shell >= kShellsPerOctave ? terms[shell - kShellsPerOctave] : 0);
        max_value = std::max(max_value, octave_sum);
    }
    return score_chi_square(max_value, kShellsPerOctave);
}

/// The greatest excess of like charge within any distance.
double ArrangementTest::Fluctuations::score_clustering() const {
    double total = 0;
    double total_variance = 0;
    double max_value = 0;
    for (int shell = 0; shell < kShells; ++shell) {
        total += excess[shell];
        total_variance += variance[shell];
        if (total > 0) max_value = std::max(max_value, total / std::sqrt(total_variance));
    }
    return max_value;
}

ArrangementTest::ArrangementTest(const Bins& bins) : bins_(bins) {
    for (const Bins::Moments& bin : bins.get_moments()) charge_density_ += bin.charge / bins.get_volume();
    double inner_volume = 0;
    for (int shell = 0; shell < kShells; ++shell) {
        const double volume = get_sphere_volume(get_outer_radius(shell));
        background_[shell] = charge_density_ * (volume - std::exchange(inner_volume, volume));
    }
}

void ArrangementTest::add_sample(const Neighbourhood& neighbourhood, double weight) {
    double chi_square = 0;
    for (int shell = neighbourhood.first_shell; shell < kShells; ++shell) {
        const double excess = neighbourhood.charge[shell] - background_[shell];
        const double variance = std::max(neighbourhood.square_charge[shell], std::abs(background_[shell]));
        all_.add_shell(shell, weight, excess, variance);
        if (shell < neighbourhood.density_shell) continue;
        distant_.add_shell(shell, weight, excess, variance);
        if (shell >= kShells - kShellsPerOctave && variance > 0) chi_square += square(excess) / variance;
    }
    // The shells inside the nearest neighbour lack their part of the background.
    if (neighbourhood.first_shell < kShells)
        all_.excess[neighbourhood.first_shell] -=
            weight * charge_density_ * get_sphere_volume(get_outer_radius(neighbourhood.first_shell - 1));
    max_sample_score_ = std::max(max_sample_score_, score_chi_square(chi_square, kShellsPerOctave));
}

/// Compares each bin's charge and squared charge with a Poisson process. Unlike the samples, this includes every atom.
double ArrangementTest::score_bins(double kurtosis) const {
    const std::span<const Bins::Moments> moments = bins_.get_moments();
    const auto bin_count = static_cast<double>(moments.size());
    const double mean_count = static_cast<double>(bins_.charges().size()) / bin_count;
    double score = 0;
    for (const auto& [moment, variance] : {std::pair{&Bins::Moments::charge, mean_count},
                                           std::pair{&Bins::Moments::square_charge, mean_count * kurtosis}}) {
        double mean = 0;
        for (const Bins::Moments& bin : moments) mean += bin.*moment / bin_count;
        double sum = 0;
        double max_value = 0;
        for (const Bins::Moments& bin : moments) {
            sum += square(bin.*moment - mean);
            max_value = std::max(max_value, square(bin.*moment - mean));
        }
        score = std::max({score, score_chi_square(sum / variance, bin_count), std::sqrt(max_value / variance)});
    }
    return score;
}

Arrangement ArrangementTest::classify(double kurtosis) const {
    const double crystallinity = distant_.score_shells();
    const bool is_ordered =
        crystallinity > 2 * kSignificance || static_cast<double>(bins_.charges().size()) < kMinTestableCount * kurtosis;
    // The samples' scores are high in every crystal.
    const double sample_score = is_ordered ? 0 : std::max({crystallinity, max_sample_score_, all_.score_clustering()});
    return {is_ordered, std::max(sample_score, score_bins(kurtosis)) > kSignificance};
}

}  // namespace ewaldine
