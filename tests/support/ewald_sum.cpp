#include "support/ewald_sum.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <map>
#include <numbers>

#include "support/images.hpp"

namespace ewaldine::test {

namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;

/// Both sums stop where their terms have fallen by e^(-kTruncationExponent^2).
constexpr double kTruncationExponent = 6;

struct Radial {
    double potential;
    double force_over_r;
};

/// -erf(alpha r) / r, by its series where the closed form would cancel.
Radial compute_minus_long_range(double alpha, double r) {
    const double x = alpha * r;
    if (x > 0.1) {
        const double potential = -std::erf(x) / r;
        return {potential, (potential + 2 * inv_sqrtpi * alpha * std::exp(-x * x)) / (r * r)};
    }
    Radial sum{0, 0};
    double term = -2 * inv_sqrtpi * alpha;
    for (int n = 0; n < 10; ++n) {
        sum.potential += term / (2 * n + 1);
        sum.force_over_r += 2 * alpha * alpha * term / (2 * n + 3);
        term *= -x * x / (n + 1);
    }
    return sum;
}

using ExclusionLists = std::vector<std::map<int, double>>;

/// An atom is its own excluded partner, which gives the self term.
ExclusionLists list_exclusions(const System& system) {
    ExclusionLists partners(system.size());
    for (int i = 0; i < system.size(); ++i) partners[i][i] = 0;
    for (const auto& [i, j, scale] : system.exclusions) partners[i][j] = partners[j][i] = scale;
    return partners;
}

void add_real_space(const System& system, double alpha, EwaldResult& result) {
    const ExclusionLists partners = list_exclusions(system);

    const Images images(system.cell, kTruncationExponent / alpha);
    std::vector<Matrix> virials(system.size());
#pragma omp parallel for schedule(dynamic, 16)
    for (int i = 0; i < system.size(); ++i) {
        for (int j = 0; j < system.size(); ++j) {
            if (system.charges[j] == 0) continue;
            const auto add = [&](const Vector& r, const Radial& radial) {
                const double force = system.charges[i] * system.charges[j] * radial.force_over_r;
                result.potentials[i] += system.charges[j] * radial.potential;
                for (int a = 0; a < 3; ++a) {
                    result.forces[i][a] += force * r[a];
                    for (int b = 0; b < 3; ++b) virials[i][a][b] += force * r[a] * r[b] / 2;
                }
            };
            const Vector separation = system.positions[i] - system.positions[j];
            const auto listed = partners[i].find(j);
            const Vector excluded =
                listed == partners[i].end() ? Vector{} : find_nearest_image(system.cell, separation);
            if (listed != partners[i].end()) {
                const double r = length(excluded);
                add(excluded, compute_minus_long_range(alpha, r));
                if (listed->second != 0) add(excluded, {listed->second / r, listed->second / (r * r * r)});
            }
            images.for_each(separation, [&](const Vector& image, double r) {
                if (listed != partners[i].end() && length(image - excluded) < 1e-6 / alpha) return;
                const double potential = std::erfc(alpha * r) / r;
                add(image,
                    {potential, (potential + 2 * inv_sqrtpi * alpha * std::exp(-alpha * alpha * r * r)) / (r * r)});
            });
        }
    }
    for (const Matrix& virial : virials) {
        for (int a = 0; a < 3; ++a) result.virial[a] = result.virial[a] + virial[a];
    }
}

struct Mode {
    std::array<int, 3> cycles;
    Vector k;
    std::complex<double> structure_factor;
};

/// exp(i k . r) for one atom, as a product of three tabulated factors.
class Phases {
public:
    Phases(const Vector& fraction, const std::array<int, 3>& max_cycles) : max_cycles_(max_cycles) {
        for (int a = 0; a < 3; ++a) {
            for (int m = -max_cycles[a]; m <= max_cycles[a]; ++m) {
                axes_[a].push_back(std::polar(1.0, 2 * pi * std::remainder(m * fraction[a], 1.0)));
            }
        }
    }
    std::complex<double> operator()(const std::array<int, 3>& m) const {
        return axes_[0][m[0] + max_cycles_[0]] * axes_[1][m[1] + max_cycles_[1]] * axes_[2][m[2] + max_cycles_[2]];
    }

private:
    std::array<int, 3> max_cycles_;
    std::array<std::vector<std::complex<double>>, 3> axes_;
};

void add_fourier_space(const System& system, double alpha, EwaldResult& result) {
    const Matrix to_fraction = inverse(system.cell);
    const Matrix reciprocal{2 * pi * column(to_fraction, 0), 2 * pi * column(to_fraction, 1),
                            2 * pi * column(to_fraction, 2)};
    std::array<int, 3> max_cycles{};
    for (int a = 0; a < 3; ++a)
        max_cycles[a] = static_cast<int>(kTruncationExponent * alpha * length(system.cell[a]) / pi);
    std::vector<Mode> modes;  // One of each opposite pair.
    Images(reciprocal, 2 * kTruncationExponent * alpha).for_each({}, [&](const Vector& k, double) {
        std::array<int, 3> cycles{};
        for (int a = 0; a < 3; ++a) cycles[a] = static_cast<int>(std::lround(inner(k, system.cell[a]) / (2 * pi)));
        if (cycles > std::array<int, 3>{}) modes.push_back({cycles, k, {}});
    });
    std::vector<Phases> phases;
    phases.reserve(system.positions.size());
    for (const Vector& position : system.positions) phases.emplace_back(position * to_fraction, max_cycles);

    constexpr std::size_t kChunk = 2048;
#pragma omp parallel for schedule(dynamic)
    for (std::size_t first = 0; first < modes.size(); first += kChunk) {
        for (int i = 0; i < system.size(); ++i) {
            for (std::size_t w = first; w < std::min(modes.size(), first + kChunk); ++w) {
                modes[w].structure_factor += system.charges[i] * phases[i](modes[w].cycles);
            }
        }
    }
    const double volume = Cell(system.cell).volume();
    for (Mode& mode : modes) {
        const double k2 = inner(mode.k, mode.k);
        const double green = 8 * pi / (volume * k2) * std::exp(-k2 / (4 * alpha * alpha));
        const double energy = green * std::norm(mode.structure_factor) / 2;
        for (int a = 0; a < 3; ++a) {
            result.virial[a] = result.virial[a] - energy * (2 / k2 + 0.5 / (alpha * alpha)) * mode.k[a] * mode.k;
            result.virial[a][a] += energy;
        }
        mode.structure_factor *= green;
    }
#pragma omp parallel for
    for (int i = 0; i < system.size(); ++i) {
        double potential = 0;
        Vector field{};
        for (const Mode& mode : modes) {
            const std::complex<double> phased_factor = std::conj(mode.structure_factor) * phases[i](mode.cycles);
            potential += phased_factor.real();
            for (int a = 0; a < 3; ++a) field[a] += phased_factor.imag() * mode.k[a];
        }
        result.potentials[i] += potential;
        result.forces[i] = result.forces[i] + system.charges[i] * field;
    }
}

EwaldResult make_zero_result(const System& system) {
    return {.forces = std::vector<Vector>(system.size()), .potentials = std::vector<double>(system.size())};
}

EwaldResult finalize_result(const System& system, double constant, EwaldResult result) {
    result.virial = result.virial * cubic(constant);
    for (int i = 0; i < system.size(); ++i) {
        result.forces[i] = constant * result.forces[i];
        result.potentials[i] *= constant;
        result.energy += system.charges[i] * result.potentials[i] / 2;
    }
    return result;
}

/// Without the virial. The potential of a sheet is -2 pi sigma |z|.
EwaldResult compute_slab_sum(const System& slab) {
    const double alpha = 2.5 / std::sqrt(Enclosed(slab, 1).area);
    const Enclosed enclosed(slab, kTruncationExponent / alpha);
    const System& system = enclosed.system;
    const Vector normal = enclosed.normal;
    const double area = enclosed.area;
    EwaldResult result = make_zero_result(system);
    add_real_space(system, alpha, result);

    const Matrix to_fraction = inverse(system.cell);
    Matrix reciprocal{2 * pi * column(to_fraction, 0), 2 * pi * column(to_fraction, 1),
                      2 * pi * column(to_fraction, 2)};
    reciprocal[slab.open_axis] = 4 * kTruncationExponent * alpha * normal;
    const Images modes(reciprocal, 2 * kTruncationExponent * alpha);
#pragma omp parallel for
    for (int i = 0; i < system.size(); ++i) {
        for (int j = 0; j < system.size(); ++j) {
            const Vector r = system.positions[i] - system.positions[j];
            const double z = inner(r, normal);
            double potential = -2 * (z * std::erf(alpha * z) + inv_sqrtpi / alpha * std::exp(-alpha * alpha * z * z));
            Vector field = 2 * std::erf(alpha * z) * normal;
            modes.for_each({}, [&](const Vector& k, double size) {
                if (size == 0) return;
                const auto side = [&](double height) {
                    return size * height > 600
                               ? 0
                               : std::exp(size * height) * std::erfc(size / (2 * alpha) + alpha * height);
                };
                const double above = side(z);
                const double below = side(-z);
                potential += std::cos(inner(k, r)) * (above + below) / size;
                field = field + std::sin(inner(k, r)) * (above + below) / size * k -
                        std::cos(inner(k, r)) * (above - below) * normal;
            });
            result.potentials[i] += pi / area * system.charges[j] * potential;
            result.forces[i] = result.forces[i] + pi / area * system.charges[i] * system.charges[j] * field;
        }
    }
    return finalize_result(system, kCoulombConstant, result);
}

/// Sums 1 / r^6 directly, and fades over many cells into a continuum.
EwaldResult compute_dispersion_sum(const System& source) {
    const double width = 1.2 * std::max({length(source.cell[0]), length(source.cell[1]), length(source.cell[2])});
    const double middle = 4.5 * width + Enclosed(source, 1).thickness;
    const double end = middle + 4.5 * width;
    const Enclosed enclosed(source, end);
    const System& system = enclosed.system;
    const Vector normal = enclosed.normal;
    const auto get_switch_factor = [&](double r) { return std::erfc((r - middle) / width) / 2; };

    // Simpson's rule for the continuum, which begins where the switch factor first differs from one.
    const int power = source.open_axis < 0 ? 4 : 5;
    const double start = middle - 4 * width;
    constexpr int kSteps = 4000;
    double tail = std::pow(end, 1 - power) / (power - 1);
    for (int k = 0; k <= kSteps; ++k) {
        const double r = start + (end - start) * k / kSteps;
        tail += (k % kSteps == 0 ? 1 : 2 + 2 * (k % 2)) * (end - start) / (3 * kSteps) * (1 - get_switch_factor(r)) /
                std::pow(r, power);
    }
    tail *= source.open_axis < 0 ? 4 * pi / Cell(system.cell).volume() : 2 * pi / enclosed.area;

    const ExclusionLists partners = list_exclusions(system);
    const Images images(system.cell, end);
    EwaldResult result = make_zero_result(system);
    std::vector<Matrix> virials(system.size());
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < system.size(); ++i) {
        for (int j = 0; j < system.size(); ++j) {
            const double product = system.charges[i] * system.charges[j];
            const Vector separation = system.positions[i] - system.positions[j];
            const auto listed = partners[i].find(j);
            const Vector excluded =
                listed == partners[i].end() ? Vector{} : find_nearest_image(system.cell, separation);
            Vector field{};
            Matrix virial{};
            double potential = 0;
            images.for_each(separation, [&](const Vector& image, double r) {
                const double scale =
                    listed != partners[i].end() && length(image - excluded) < 1e-6 * width ? listed->second : 1;
                if (scale == 0 || system.charges[j] == 0) return;
                const double unswitched = scale / (r * r * r * r * r * r);
                const double switch_factor = r < start ? 1 : get_switch_factor(r);
                const double fading = r < start ? 0 : inv_sqrtpi / width * std::exp(-std::pow((r - middle) / width, 2));
                const double force = unswitched * (6 * switch_factor / r + fading) / r;
                potential += unswitched * switch_factor;
                for (int a = 0; a < 3; ++a) {
                    field[a] += force * image[a];
                    for (int b = 0; b < 3; ++b) virial[a][b] += force * image[a] * image[b];
                }
            });
            result.potentials[i] += system.charges[j] * (potential + tail);
            result.forces[i] = result.forces[i] + product * field;
            for (int a = 0; a < 3; ++a) {
                virials[i][a] = virials[i][a] + product / 2 * (virial[a] + tail * (cubic(1)[a] - normal[a] * normal));
            }
        }
    }
    for (const Matrix& virial : virials) {
        for (int a = 0; a < 3; ++a) result.virial[a] = result.virial[a] + virial[a];
    }
    return finalize_result(system, -1, result);
}

EwaldResult compute_periodic_sum(const System& system) {
    const double volume = Cell(system.cell).volume();
    const double alpha = 2.4 * std::pow(std::max(system.size(), 1) / (volume * volume), 1.0 / 6);
    EwaldResult result = make_zero_result(system);
    add_real_space(system, alpha, result);
    add_fourier_space(system, alpha, result);

    double net_charge = 0;
    for (const double charge : system.charges) net_charge += charge;
    const double background = -pi * net_charge / (volume * alpha * alpha);
    for (int a = 0; a < 3; ++a) result.virial[a][a] += background * net_charge / 2;
    for (double& potential : result.potentials) potential += background;
    return finalize_result(system, kCoulombConstant, result);
}

EwaldResult compute_reference_sum(const System& system) {
    if (system.interaction == Interaction::Dispersion) return compute_dispersion_sum(system);
    return system.open_axis < 0 ? compute_periodic_sum(system) : compute_slab_sum(system);
}

}  // namespace

EwaldResult ewald_sum(const System& system) {
    EwaldResult result = compute_reference_sum(system);
    if (system.open_axis < 0 || system.interaction == Interaction::Dispersion) return result;
    result.virial = {};
    for (const Matrix& virial : atom_virials(system)) {
        for (int a = 0; a < 3; ++a) result.virial[a] = result.virial[a] + virial[a];
    }
    return result;
}

std::vector<Matrix> atom_virials(const System& system) {
    std::vector<Matrix> virials(system.size());
    for (int a = 0; a < 3; ++a) {
        for (int b = 0; b <= a; ++b) {
            const auto slopes = derivative(
                [&](double step) { return compute_reference_sum(apply_strain(system, a, b, step)).potentials; }, 2e-4);
            for (int i = 0; i < system.size(); ++i)
                virials[i][a][b] = virials[i][b][a] = -system.charges[i] * slopes[i] / 2;
        }
    }
    return virials;
}

System apply_strain(const System& system, int a, int b, double step) {
    Matrix deformation = cubic(1);
    deformation[a][b] += step;
    return system.deformed(deformation);
}

std::vector<double> derivative(const std::function<std::vector<double>(double)>& function, double step) {
    std::vector<double> sum;
    for (const auto& [at, weight] : {std::pair{-2, 1}, {-1, -8}, {1, 8}, {2, -1}}) {
        const std::vector<double> values = function(at * step);
        sum.resize(values.size());
        for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += weight * values[i] / (12 * step);
    }
    return sum;
}

}  // namespace ewaldine::test
