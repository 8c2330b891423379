#include "parameters/system_statistics.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/access.hpp"
#include "core/packed_error.hpp"
#include "parameters/slab.hpp"

namespace ewaldine {

namespace {

constexpr int kMaxNeighbourhoodSamples = 128;

/// The sample count for the local density, if a smaller first sample shows that the atoms are clustered.
constexpr int kDensitySamples = 256;

/// Under this, rounding cannot reach any tolerance of single precision even if no pair is excluded.
constexpr double kNegligibleForce = 10;

/// The position of sample k in [0, 1): one per stratum, jittered to avoid aliasing with a crystal's period.
double get_sample_position(int k, int sample_count) {
    return (k + std::fmod(0.5 + k * std::numbers::phi, 1.0)) / sample_count;
}

/// Draws a stratified sample of the charges, in proportion to their importance. Calls visit(index, weight) once for
/// each charge drawn, where `weight` is the fraction of all `count` charges that it represents.
template <class Visit>
void sample_by_importance(const Bins& bins, double count, const Visit& visit) {
    const int sample_count =
        static_cast<int>(std::min(count, std::clamp<double>(count / 4, 16, kMaxNeighbourhoodSamples)));
    double total_importance = 0;
    for (const Bins::Moments& bin : bins.get_moments()) total_importance += (1 + bin.square_charge) * bin.square_charge;

    double cumulative_importance = 0;
    int sample_index = 0;
    double threshold = total_importance * get_sample_position(0, sample_count);
    bins.for_each_importance([&](int index, double importance) {
        cumulative_importance += importance;
        int draw_count = 0;
        while (sample_index < sample_count && threshold < cumulative_importance) {
            ++draw_count;
            threshold = total_importance * get_sample_position(++sample_index, sample_count);
        }
        if (draw_count > 0) visit(index, draw_count * total_importance / (importance * sample_count * count));
    });
}

/// The potential from the shells that start at neighbour number kDensityNeighbour.
double sum_distant_potential(const Neighbourhood& neighbourhood) {
    double potential = 0;
    for (int shell = neighbourhood.density_shell; shell < kShells; ++shell)
        potential += neighbourhood.charge[shell] / get_outer_radius(shell);
    return potential;
}

/// Pads a slab so that its mean density is below half the local one, and no sample includes its periodic images.
Lattice make_slab_lattice(const Atoms& atoms, const Matrix& vectors, int axis, double thickness) {
    double charged_count = 0;
    for (std::ptrdiff_t i = 0; std::cmp_less(i, atoms.charges.count); ++i)
        charged_count += load(atoms.charges, i) != 0 ? 1 : 0;
    const double area = std::abs(determinant(pad_slab_vectors(vectors, axis, 1)));
    return reduce_lattice(
        Cell(pad_slab_vectors(vectors, axis, 2 * thickness + 10 * std::sqrt(area / std::max(charged_count, 1.0)))));
}

}  // namespace

SystemStatistics::SystemStatistics(const Atoms& atoms, const Cell& cell, Interaction interaction,
                                   std::span<const Exclusion> exclusions, const ParallelFor& parallel_for)
    : interaction_(interaction) {
    check_exclusion_indices(exclusions, atoms.positions.count);
    std::optional<ExclusionList> exclusion_list;
    const auto get_exclusions = [&] {
        return (exclusion_list ? *exclusion_list : exclusion_list.emplace(canonicalize_exclusions(exclusions))).view();
    };
    const std::optional<int> axis = cell.open_axis();
    Extent extent;
    if (axis) extent.add(atoms.positions, get_plane_normal(cell.vectors(), *axis));
    for (const ConstView& charges : get_charge_sets(atoms)) {
        const Atoms state{atoms.positions, charges};
        SystemStatistics state_statistics(interaction);
        state_statistics.measure(
            state, axis ? make_slab_lattice(state, cell.vectors(), *axis, extent.thickness()) : reduce_lattice(cell),
            get_exclusions, parallel_for);
        if (count_ == 0) {
            *this = state_statistics;
        } else if (state_statistics.count_ > 0) {
            merge_worst_case(state_statistics);
        }
    }
    thickness_ = extent.thickness();
}

/// The error model grows with the spacing, the kurtosis, and the crowding over the spacing.
void SystemStatistics::merge_worst_case(const SystemStatistics& other) {
    SystemStatistics merged = count_ >= other.count_ ? *this : other;
    merged.spacing_ = std::max(spacing_, other.spacing_);
    for (int shell = 0; shell < kShells; ++shell) {
        const double radius = merged.radius_ * get_outer_radius(std::max(shell - 1, 0));
        merged.crowding_[shell] =
            merged.spacing_ * std::max(crowding(radius) / spacing_, other.crowding(radius) / other.spacing_);
    }
    for (const auto statistic :
         {&SystemStatistics::kurtosis_, &SystemStatistics::potential_, &SystemStatistics::force_})
        merged.*statistic = std::max(this->*statistic, other.*statistic);
    merged.arrangement_ = {arrangement_.is_ordered || other.arrangement_.is_ordered,
                           arrangement_.is_irregular || other.arrangement_.is_irregular};
    merged.depends_on_exclusions_ = depends_on_exclusions_ || other.depends_on_exclusions_;
    *this = merged;
}

void SystemStatistics::measure(const Atoms& atoms, const Lattice& reduced_lattice,
                               const std::function<ExclusionListView()>& get_exclusions,
                               const ParallelFor& parallel_for) {
    measure_charges(atoms, reduced_lattice);
    if (mean_square_ == 0) return;
    Bins bins(atoms, reduced_lattice, radius_, std::sqrt(mean_square_), parallel_for);
    measure_spacing(bins);
    PairForceScale force_scale(interaction_, spacing_ / radius_);
    measure_neighbourhoods(bins, force_scale);
    measure_force(bins, force_scale, get_exclusions);
}

/// Sets the pair force scale.
void SystemStatistics::measure_force(Bins& bins, const PairForceScale& force_scale,
                                     const std::function<ExclusionListView()>& get_exclusions) {
    // Sorting the exclusions takes as long as all other estimators together, and Coulomb forces rarely need them.
    if (interaction_ == Interaction::Coulomb) force_ = force_scale.estimate(bins, {});
    depends_on_exclusions_ = interaction_ == Interaction::Dispersion || force_ > kNegligibleForce;
    if (depends_on_exclusions_) force_ = force_scale.estimate(bins, get_exclusions());
}

/// Sets the moments of the charges, and the other statistics to those of a uniform distribution.
void SystemStatistics::measure_charges(const Atoms& atoms, const Lattice& reduced_lattice) {
    double sum2 = 0;
    double sum4 = 0;
    PackedError error = kNoError;
    for (int i = 0; std::cmp_less(i, atoms.charges.count); ++i) {
        const double charge = load(atoms.charges, i);
        const Vector s = reduced_lattice.fractional(load_vector(atoms.positions, i));
        error = std::min(error, get_atom_error(i, is_usable_position(s), is_usable_charge(charge)));
        count_ += charge != 0 ? 1 : 0;
        sum2 += square(charge);
        sum4 += square(square(charge));
    }
    throw_if_error(error);
    const double count = std::max(1.0, static_cast<double>(count_));
    density_ = count / reduced_lattice.volume;
    spacing_ = 1 / std::cbrt(density_);
    radius_ = 4 * spacing_;
    crowding_.fill(1);
    if (!(sum4 > 0)) return;
    mean_square_ = sum2 / count;
    kurtosis_ = sum4 / sum2 / mean_square_;
}

/// Sets the spacing and the neighbour counts, from a uniform sample.
void SystemStatistics::measure_spacing(const Bins& bins) {
    const auto count = static_cast<double>(count_);
    std::vector<Bins::Neighbour> neighbour_list;
    for (const double requested : {std::clamp(count / 256, 8.0, 32.0), 1.0 * kDensitySamples}) {
        const int sample_count = static_cast<int>(std::min(count, requested));
        std::vector<int> density_shells;
        neighbours_ = {};
        for (int k = 0; k < sample_count; ++k) {
            const auto centre = static_cast<int>(get_sample_position(k, sample_count) * count);
            bins.find_neighbours(centre, neighbour_list);
            const Neighbourhood neighbourhood(bins, centre, neighbour_list);
            for (int shell = neighbourhood.first_shell; shell < kShells; ++shell)
                neighbours_[shell] += neighbourhood.count[shell] / sample_count;
            density_shells.push_back(neighbourhood.density_shell);
        }
        // The median's rank in a sample has the standard deviation sqrt(samples) / 2. Five of those keep d an upper
        // bound.
        std::ranges::sort(density_shells);
        const double allowance = sample_count < count ? 2.5 * std::sqrt(sample_count) : 0;
        const int shell = density_shells[std::min(sample_count - 1, static_cast<int>(sample_count / 2.0 + allowance))];
        const auto get_density = [&](int shell_index) {
            return kDensityNeighbour / get_sphere_volume(radius_ * get_outer_radius(shell_index));
        };
        spacing_ = 1 / std::cbrt(std::max(density_, get_density(shell) / 2));
        if (sample_count == count || get_density(density_shells[sample_count / 2]) / 2 <= density_) break;
    }
    std::partial_sum(neighbours_.begin(), neighbours_.end(), neighbours_.begin());
}

/// Sets the crowding, the potential and the arrangement, from a sample that favours the atoms that add most to the
/// error.
void SystemStatistics::measure_neighbourhoods(const Bins& bins, PairForceScale& force_scale) {
    ArrangementTest arrangement_test(bins);
    ShellProfile square_charge{};
    double square_potential = 0;
    std::vector<Bins::Neighbour> neighbour_list;
    sample_by_importance(bins, static_cast<double>(count_), [&](int i, double weight) {
        const double charge = bins.charges()[i].charge;
        bins.find_neighbours(i, neighbour_list);
        const Neighbourhood neighbourhood(bins, i, neighbour_list);
        for (int shell = neighbourhood.first_shell; shell < kShells; ++shell)
            square_charge[shell] += weight * square(charge) * neighbourhood.square_charge[shell];
        square_potential += weight * square(charge * sum_distant_potential(neighbourhood));
        arrangement_test.add_sample(neighbourhood, weight * charge);
        force_scale.add_sample(bins, i, neighbour_list, weight);
    });
    arrangement_ = arrangement_test.classify(kurtosis_);
    if (interaction_ == Interaction::Coulomb)
        potential_ = std::max(std::sqrt(square_potential), bins.get_planar_potential()) * spacing_ / radius_;
    measure_crowding(square_charge);
}

/// Sets the crowding from the mean squared charge in each shell around a charge.
void SystemStatistics::measure_crowding(ShellProfile square_charge) {
    std::partial_sum(square_charge.begin(), square_charge.end(), square_charge.begin());
    double max_density = density_;
    for (int shell = kShells - 1; shell >= 0; --shell) {
        max_density =
            std::max(max_density, square_charge[shell] / get_sphere_volume(radius_ * get_outer_radius(shell)));
        crowding_[shell] = max_density * cube(spacing_);
    }
}

double SystemStatistics::neighbours(double distance) const {
    if (distance < radius_) return neighbours_[get_shell_index(square(distance / radius_))];
    return neighbours_.back() + density_ * (get_sphere_volume(distance) - get_sphere_volume(radius_));
}

double SystemStatistics::get_radius_for_neighbour_count(double neighbours) const {
    const auto* shell = std::ranges::upper_bound(neighbours_, neighbours);
    if (shell != neighbours_.end())
        return radius_ * get_outer_radius(static_cast<int>(shell - neighbours_.begin()) - 1);
    return std::cbrt(cube(radius_) + (neighbours - neighbours_.back()) / (density_ * get_sphere_volume(1)));
}

double SystemStatistics::crowding(double radius) const { return crowding_[get_shell_index(square(radius / radius_))]; }

}  // namespace ewaldine
