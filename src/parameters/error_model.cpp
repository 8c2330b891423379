#include "parameters/error_model.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/bounded_cache.hpp"
#include "math/split.hpp"
#include "math/window_response.hpp"

namespace ewaldine {

namespace {

constexpr int kPhases = 32;

double get_phase(int i) { return kPi * (i + 0.5) / kPhases; }

/// How a window mixes each wave with its aliases, along one axis.
struct Aliasing {
    struct Mode {
        double aliased_power = 0;        ///< The fraction of the window's power that lies in the aliases.
        double aliased_slope_power = 0;  ///< The same with each alias weighted by its squared phase.
        /// The error in a charge's interaction with itself through this wave, by offset in the cell.
        std::array<double, kWindowOffsets> self_potential{};
        std::array<double, kWindowOffsets> self_force{};
    };

    explicit Aliasing(const Window& window) {
        const auto table = WindowTable::get(window);
        for (int o = 0; o < kWindowOffsets; ++o) offset_weights[o] = table->get_offset_weight(o);
        for (int i = 0; i < kPhases; ++i) {
            const auto response = table->response(get_phase(i));
            const double factor = square(response.transform / response.power);
            const std::complex<double> exact_slope(0, -get_phase(i) * response.transform);
            for (int o = 0; o < kWindowOffsets; ++o) {
                const double weight = offset_weights[o] / response.power;
                modes[i].aliased_power += weight * std::norm(response.value[o] - response.transform);
                modes[i].aliased_slope_power += weight * std::norm(response.slope[o] - exact_slope);
                modes[i].self_potential[o] = factor * std::norm(response.value[o]) - 1;
                modes[i].self_force[o] = factor * (response.slope[o] * std::conj(response.value[o])).real();
            }
        }
    }

    std::array<Mode, kPhases> modes{};
    std::array<double, kWindowOffsets> offset_weights{};
};

/// Integrals of a split's spectrum S(k), in units of its length scale. All include 1 / (2 pi)^3.
class Spectrum {
public:
    struct Integrals {
        double linear = 0;     ///< Of S.
        double potential = 0;  ///< Of S^2.
        double force = 0;      ///< Of k^2 S^2.

        void add(const Integrals& other, double weight) {
            linear += weight * other.linear;
            potential += weight * other.potential;
            force += weight * other.force;
        }
    };

    explicit Spectrum(const Split& split) {
        const auto table = FourierSplit::get(split);
        const auto fraction = table->polynomials(table->coefficients<double>().data());
        const int steps = static_cast<int>(fraction.end / kStep);
        plane_.resize(steps + 1);
        outside_.resize(steps + 1);
        // The mesh omits wave numbers beyond the table's end, at any grid size.
        outside_.back().force = 4 * square(table->tail()) / fraction.end;
        outside_.back().potential = outside_.back().force / (3 * square(fraction.end));
        for (int i = steps - 1; i >= 0; --i) {
            const double k = (i + 0.5) * kStep;
            const double s = fraction(k).value * (split.interaction == Interaction::Coulomb ? 4 * kPi / square(k) : 1);
            const Integrals density{s, square(s), square(k * s)};
            plane_[i] = plane_[i + 1];
            plane_[i].add(density, 2 * kPi * k * kStep / cube(2 * kPi));
            outside_[i] = outside_[i + 1];
            outside_[i].add(density, 4 * kPi * square(k) * kStep / cube(2 * kPi));
        }
    }

    /// Over the plane at this distance from the origin.
    [[nodiscard]] Integrals plane(double k) const { return interpolate(plane_, k); }

    /// Over all that lies outside the cube of this half width.
    [[nodiscard]] Integrals outside_cube(double half_width) const {
        // The cube covers a decreasing fraction of each sphere from 1 to about 1.5 half widths.
        Integrals sum = interpolate(outside_, 1.5 * half_width);
        const double step = 0.5 * half_width / kPhases;
        for (int i = 0; i < kPhases; ++i) {
            const double inner = half_width + i * step;
            const double outside_fraction = 3 * (1 - half_width / (inner + step / 2));
            sum.add(interpolate(outside_, inner), outside_fraction);
            sum.add(interpolate(outside_, inner + step), -outside_fraction);
        }
        return sum;
    }

private:
    static constexpr double kStep = 1.0 / 16;

    static Integrals interpolate(const std::vector<Integrals>& table, double k) {
        const auto i = static_cast<std::size_t>(k / kStep);
        if (i + 1 >= table.size()) return table.back();
        const double upper_weight = k / kStep - static_cast<double>(i);
        Integrals sum;
        sum.add(table[i], 1 - upper_weight);
        sum.add(table[i + 1], upper_weight);
        return sum;
    }

    std::vector<Integrals> plane_;
    std::vector<Integrals> outside_;
};

/// Aliasing along one axis, to first order, and a third of the spectrum beyond the Nyquist limit.
ErrorModel::Variances compute_axis_variances(const Spectrum& spectrum, const Aliasing& aliasing, double nyquist) {
    const double spacing = kPi / nyquist;
    const double dk = 2 * nyquist / kPhases;  // Both signs of the wave number.
    const Spectrum::Integrals unresolved = spectrum.outside_cube(nyquist);
    ErrorModel::Variances sum{unresolved.force / 3, unresolved.potential / 3, 0, 0};
    std::array<double, kWindowOffsets> self_potential{};
    std::array<double, kWindowOffsets> self_force{};
    for (int i = 0; i < kPhases; ++i) {
        const Aliasing::Mode& mode = aliasing.modes[i];
        const double k = get_phase(i) / spacing;
        const Spectrum::Integrals plane = spectrum.plane(k);
        const double unaliased_power = 1 - mode.aliased_power;
        const double at_source =
            square(mode.aliased_power * (1 + unaliased_power)) + cube(unaliased_power) * mode.aliased_power;
        const double transverse = std::max(0.0, plane.force - square(k) * plane.potential);
        const double at_target =
            transverse * mode.aliased_power + plane.potential * mode.aliased_slope_power / square(spacing);
        sum.pair_force += dk * (plane.force * at_source + square(unaliased_power) * at_target);
        sum.pair_potential += dk * plane.potential * (at_source + square(unaliased_power) * mode.aliased_power);
        for (int o = 0; o < kWindowOffsets; ++o) {
            self_potential[o] += dk * plane.linear * mode.self_potential[o];
            self_force[o] += dk * plane.linear * mode.self_force[o] / spacing;
        }
    }
    for (int o = 0; o < kWindowOffsets; ++o) {
        // The three axes' errors in the self potential add in phase, hence the 3.
        sum.self_potential += 3 * aliasing.offset_weights[o] * square(self_potential[o] - unresolved.linear / 3);
        sum.self_force += aliasing.offset_weights[o] * square(self_force[o]);
    }
    return sum;
}

/// An erfc split's pair term at its cutoff, with the force itself instead of the force over r.
BareTerm<double> evaluate_at_cutoff(const Split& split) {
    const double r = split.alpha * split.cutoff;
    const double gaussian = std::exp(-square(r));
    if (split.interaction == Interaction::Dispersion) {
        const double potential = gaussian * (1 + square(r) + square(square(r)) / 2) / square(cube(r));
        return {potential, (6 * potential + gaussian) / r};
    }
    const double potential = std::erfc(r) / r;
    return {potential, (potential + 2 * std::numbers::inv_sqrtpi * gaussian) / r};
}

}  // namespace

GridAxes make_grid_axes(const Lattice& lattice, const Int3& grid) {
    GridAxes axes;
    for (int a = 0; a < 3; ++a) {
        const double length = norm(lattice.vectors[a]);
        axes[a] = {grid[a], std::log(kPi * grid[a] / length), lattice.height(a), square(length / lattice.height(a))};
    }
    return axes;
}

ErrorModel::ErrorModel(const Split& split, const Window& window) {
    static BoundedCache<std::pair<Interaction, double>, Spectrum> spectra(128);
    static BoundedCache<std::tuple<int, int, double>, Aliasing> aliasings(128);
    const auto spectrum = spectra.get(get_fourier_key(split), split);
    const auto aliasing = aliasings.get({window.order, window.smoothness, window.shape}, window);
    const bool erfc = split.kind == SplitKind::Erfc;
    min_log_nyquist_ = std::log(erfc ? 2 : 0.5 * split.bandwidth);
    log_nyquist_step_ = std::log(erfc ? 20 : 8) / (kPoints - 1);
    const auto log = [](double variance) { return std::log(variance + 1e-60); };
    for (int i = 0; i < kPoints; ++i) {
        const Variances v =
            compute_axis_variances(*spectrum, *aliasing, std::exp(min_log_nyquist_ + i * log_nyquist_step_));
        curve_[i] = {log(v.pair_force), log(v.pair_potential), log(v.self_force), log(v.self_potential)};
    }
}

std::shared_ptr<const ErrorModel> ErrorModel::get(const Split& split, const Window& window) {
    static BoundedCache<std::tuple<std::pair<Interaction, double>, int, int, double>, ErrorModel> cache(4096);
    return cache.get({get_fourier_key(split), window.order, window.smoothness, window.shape}, split, window);
}

double ErrorModel::error(const Split& split, const GridAxes& axes, const ChargeStatistics& charges,
                         double stretch) const {
    const double length = length_scale(split);
    const double log_length = std::log(length / stretch);
    const BareTerm<double> truncated = split.kind == SplitKind::Erfc ? evaluate_at_cutoff(split) : BareTerm<double>{};
    // The cutoff sphere's area, times the depth over which the squared error decays.
    const double shell = kPi * split.alpha * split.cutoff;
    Variances sum{shell * square(truncated.force), shell * square(truncated.potential), 0, 0};
    // A charge's images add their errors in phase along any axis where the cell is thinner than this.
    const double coherence = length * (split.kind == SplitKind::Erfc ? 2.5 : 4.5 / std::sqrt(split.bandwidth));
    const auto count_images = [&](const GridAxis& axis) { return std::max(1.0, coherence / axis.height); };
    const double image_count = count_images(axes[0]) * count_images(axes[1]) * count_images(axes[2]);
    sum.pair_force *= std::sqrt(image_count);
    sum.pair_potential *= std::sqrt(image_count);
    Variances axis_variance{};
    for (int a = 0; a < 3; ++a) {
        const GridAxis& axis = axes[a];
        // The exponentials take most of a search's time, and a cube's axes share them.
        if (a == 0 || axis.log_nyquist != axes[a - 1].log_nyquist) {
            const double position =
                std::min((axis.log_nyquist + log_length - min_log_nyquist_) / log_nyquist_step_, kPoints - 1.0);
            if (position < 0) return std::numeric_limits<double>::infinity();
            const int i = std::min(static_cast<int>(position), kPoints - 2);
            for (const auto kind : {&Variances::pair_force, &Variances::pair_potential, &Variances::self_force,
                                    &Variances::self_potential}) {
                axis_variance.*kind =
                    std::exp(curve_[i].*kind + (position - i) * (curve_[i + 1].*kind - curve_[i].*kind));
            }
        }
        // On a short axis the Nyquist plane weighs more than the integrals allow for.
        const double weight = (1 + 2.0 / axis.points) * image_count / count_images(axis);
        sum.pair_force += weight * axis.skew * axis_variance.pair_force;
        sum.pair_potential += weight * axis_variance.pair_potential;
        sum.self_force += weight * axis.skew * axis_variance.self_force;
        sum.self_potential += weight * axis_variance.self_potential;
    }
    const double ratio = charges.spacing / length;
    // However dilute the charges, allow for one neighbour at the worst-case position.
    const double crowding = std::max(charges.crowding, cube(charges.spacing / split.cutoff));
    const double force = crowding * ratio * sum.pair_force + charges.kurtosis * square(square(ratio)) * sum.self_force;
    const double potential =
        crowding / ratio * sum.pair_potential + charges.kurtosis * square(ratio) * sum.self_potential;
    if (split.interaction == Interaction::Coulomb) return std::sqrt(std::max(force, potential));
    // Dispersion has one sign, so its truncation error also has a bias.
    const double bias = crowding / square(ratio) * 2 * shell * truncated.potential;
    return square(ratio) * cube(ratio) * std::sqrt(std::max(force, potential + square(bias)));
}

}  // namespace ewaldine
