#include "support/lennard_jones_sum.hpp"

#include <cmath>
#include <complex>
#include <map>
#include <numbers>

#include "support/images.hpp"

namespace ewaldine::test {

namespace {

struct PairCoefficients {
    double c6 = 0;
    double c12 = 0;
};

struct PairTerm {
    double energy = 0;
    double force = 0;
};

PairCoefficients get_pair_coefficients(const LennardJonesSystem& source, int i, int j) {
    if (!source.types.empty()) {
        const auto entry = source.types[i] * std::lround(std::sqrt(source.c6.size())) + source.types[j];
        return {source.c6[entry], source.c12[entry]};
    }
    const double sigma = source.options.mixing == Mixing::Geometric ? std::sqrt(source.sigma[i] * source.sigma[j])
                                                                    : (source.sigma[i] + source.sigma[j]) / 2;
    const double epsilon = std::sqrt(source.epsilon[i] * source.epsilon[j]);
    return {4 * epsilon * std::pow(sigma, 6), 4 * epsilon * std::pow(sigma, 12)};
}

/// r^-power with the modifier, within the cutoff.
std::complex<double> compute_modified_power(const LennardJones& options, int power, std::complex<double> r) {
    const std::complex<double> bare = std::pow(r, -power);
    const double cutoff = options.cutoff;
    const double width = cutoff - options.switch_distance;
    const std::complex<double> t = r.real() > options.switch_distance ? (r - options.switch_distance) / width : 0.0;
    const double at_cutoff = std::pow(cutoff, -power);
    if (options.modifier == Modifier::None) return bare;
    if (options.modifier == Modifier::PotentialShift) return bare - at_cutoff;
    if (options.modifier == Modifier::PotentialSwitch)
        return bare * (1.0 - 10.0 * std::pow(t, 3) + 15.0 * std::pow(t, 4) - 6.0 * std::pow(t, 5));
    // a t^3 + b t^4 + c cancels the value and the first two derivatives at t = 1.
    const double slope = -power * at_cutoff * width / cutoff;
    const double curvature = -(power + 1) * slope * width / cutoff;
    const double a = curvature / 3 - slope;
    const double b = slope / 2 - curvature / 4;
    return bare + a * std::pow(t, 3) + b * std::pow(t, 4) - (at_cutoff + a + b);
}

PairTerm compute_pair_term(const LennardJones& options, const PairCoefficients& pair, double distance) {
    const std::complex r(distance, 1e-30 * distance);
    const std::complex energy =
        pair.c12 * compute_modified_power(options, 12, r) - pair.c6 * compute_modified_power(options, 6, r);
    return {energy.real(), -energy.imag() / r.imag()};
}

/// The integrals over all space of the energy, and of r F / 3, that the cutoff and the modifier remove.
std::array<double, 2> integrate_tail(const LennardJones& options, const PairCoefficients& pair) {
    const double cutoff = options.cutoff;
    const auto compute_removed = [&](double r) {
        const PairTerm bare = compute_pair_term({}, pair, r);
        const PairTerm modified = compute_pair_term(options, pair, r);
        return PairTerm{bare.energy - modified.energy, bare.force - modified.force};
    };
    const double start = options.switch_distance > 0 ? options.switch_distance : cutoff;
    double energy = pair.c12 / (9 * std::pow(cutoff, 9)) - pair.c6 / (3 * std::pow(cutoff, 3)) +
                    compute_removed(start).energy * std::pow(start, 3) / 3;
    double virial = 12 * pair.c12 / (9 * std::pow(cutoff, 9)) - 6 * pair.c6 / (3 * std::pow(cutoff, 3));
    constexpr int kIntervalCount = 4000;
    const double step = (cutoff - start) / kIntervalCount;
    for (int k = 0; k <= kIntervalCount; ++k) {
        const double r = start + k * step;
        const double simpson_weight = step / 3 * (k % kIntervalCount == 0 ? 1 : k % 2 == 0 ? 2 : 4);
        energy += simpson_weight * r * r * compute_removed(r).energy;
        virial += simpson_weight * r * r * r * compute_removed(r).force;
    }
    return {4 * std::numbers::pi * energy, 4 * std::numbers::pi * virial / 3};
}

void add_tail(LennardJonesResult& result, const LennardJonesSystem& source) {
    const LennardJones& options = source.options;
    const std::array sixth = integrate_tail(options, {1, 0});
    const std::array twelfth = integrate_tail(options, {0, 1});
    const double volume = std::abs(Enclosed::get_volume(source.system.cell));
    for (int i = 0; i < source.system.size(); ++i) {
        const PairCoefficients self = get_pair_coefficients(source, i, i);
        const double inner_distance = options.switch_distance > 0 ? options.switch_distance : options.cutoff;
        double energy = (compute_pair_term(options, self, inner_distance).energy -
                         compute_pair_term({}, self, inner_distance).energy) /
                        2;
        double virial = 0;
        for (int j = 0; j < source.system.size(); ++j) {
            const auto [c6, c12] = get_pair_coefficients(source, i, j);
            energy += (c6 * sixth[0] + c12 * twelfth[0]) / (2 * volume);
            virial += (c6 * sixth[1] + c12 * twelfth[1]) / (2 * volume);
        }
        result.sums.lennard_jones.long_range += energy;
        result.atom_energies[i] += energy;
        for (int a = 0; a < 3; ++a) result.atom_virials[i][a][a] += virial;
    }
}

/// The listed pairs' coefficients, or zeros for an exclusion, in both orders.
using SpecialPairs = std::map<std::pair<int, int>, PairCoefficients>;

SpecialPairs collect_special_pairs(const LennardJonesSystem& source) {
    SpecialPairs pairs;
    for (const auto& [i, j, scale] : source.system.exclusions) pairs[{i, j}] = pairs[{j, i}] = {};
    for (const auto& [i, j, c6, c12] : source.listed_pairs) pairs[{i, j}] = pairs[{j, i}] = {c6, c12};
    return pairs;
}

void add_lattice_sum(LennardJonesResult& result, const LennardJonesSystem& source) {
    // Atoms without a c6 are left out, for speed.
    System system{
        .cell = source.system.cell, .interaction = Interaction::Dispersion, .open_axis = source.system.open_axis};
    std::map<int, int> indices;
    for (int i = 0; i < source.system.size(); ++i) {
        const double c6 = get_pair_coefficients(source, i, i).c6;
        if (c6 == 0) continue;
        indices[i] = system.size();
        system.add(source.system.positions[i], std::sqrt(c6));
    }
    for (const auto& [atoms, coefficients] : collect_special_pairs(source)) {
        const auto [i, j] = atoms;
        if (i < j && indices.contains(i) && indices.contains(j)) system.exclusions.push_back({indices[i], indices[j]});
    }
    const EwaldResult sum = ewald_sum(system);
    for (int a = 0; a < 3; ++a) result.sums.virial[a] = result.sums.virial[a] + sum.virial[a];
    for (const auto& [atom, index] : indices) {
        result.forces[atom] = result.forces[atom] + sum.forces[index];
        result.atom_energies[atom] += system.charges[index] * sum.potentials[index] / 2;
    }
    result.sums.energy += sum.energy;
    result.sums.lennard_jones.pairs = NAN;
    result.sums.lennard_jones.long_range = NAN;
    result.atom_virials.clear();
}

/// The scalars of a vector of scalars, vectors or matrices.
template <class Values>
auto flatten_values(Values& values) {
    using Scalar = std::conditional_t<std::is_const_v<Values>, const double, double>;
    return std::span(reinterpret_cast<Scalar*>(values.data()), values.size() * sizeof(values[0]) / sizeof(double));
}

/// The Euclidean norm of a - b. An empty `b` is zero.
double measure_distance(std::span<const double> a, std::span<const double> b = {}) {
    double sum = 0;
    for (std::size_t k = 0; k < a.size(); ++k) sum += std::pow(a[k] - (b.empty() ? 0 : b[k]), 2);
    return std::sqrt(sum);
}

}  // namespace

LennardJonesSystem::LennardJonesSystem(System atoms, ParameterKind kind)
    : system(std::move(atoms)), options{.cutoff = 0.7} {
    Random random(system.size());
    constexpr int kTypeCount = 8;
    if (kind == ParameterKind::Table) {
        for (int i = 0; i < system.size(); ++i) types.push_back(i % kTypeCount);
        c6.resize(std::size_t{kTypeCount} * kTypeCount);
        c12.resize(c6.size());
        for (int a = 0; a < kTypeCount; ++a) {
            for (int b = 0; b <= a; ++b) {
                if (a % 4 == 3 || b % 4 == 3 || (a == 2 && b == 2)) continue;
                const double sigma6 = std::pow(random.uniform(0.17, 0.23), 6);
                c6[a * kTypeCount + b] = c6[b * kTypeCount + a] = random.uniform(1, 4) * sigma6;
                c12[a * kTypeCount + b] = c12[b * kTypeCount + a] = c6[a * kTypeCount + b] * sigma6;
            }
        }
        return;
    }
    const bool has_few = kind == ParameterKind::FewLorentzBerthelot || kind == ParameterKind::FewGeometric;
    if (kind == ParameterKind::FewGeometric || kind == ParameterKind::ManyGeometric) options.mixing = Mixing::Geometric;
    for (int i = 0; i < system.size(); ++i) {
        const bool is_repeated = has_few && i >= kTypeCount;
        sigma.push_back(is_repeated ? sigma[i - kTypeCount] : random.uniform(0.15, 0.25));
        epsilon.push_back(is_repeated ? epsilon[i - kTypeCount] : i % 4 == 3 ? 0 : random.uniform(0.2, 1));
    }
}

LennardJones LennardJonesSystem::get_term() const {
    LennardJones term = options;
    term.sigma = sigma;
    term.epsilon = epsilon;
    term.types = types;
    term.c6 = c6;
    term.c12 = c12;
    term.listed_pairs = listed_pairs;
    return term;
}

void LennardJonesSystem::set_modifier(Modifier modifier) {
    options.modifier = modifier;
    options.switch_distance = modifier >= Modifier::PotentialSwitch ? 0.75 * options.cutoff : 0;
}

void LennardJonesSystem::add_bonded_pairs() {
    const Matrix cell = Enclosed(system, 10).system.cell;
    int pair_count = 0;
    for (int i = 0; i < system.size(); ++i) {
        for (int j = 0; j < i; ++j) {
            const bool is_near = length(find_nearest_image(cell, system.positions[i] - system.positions[j])) < 0.5;
            if (is_near ? (i + j) % 3 != 0 : i != j + 1 || i % 5 != 0) continue;
            const int variant = pair_count++ % 5;
            if (variant < 3) system.exclusions.push_back({i, j, variant == 0 ? 0 : 0.5});
            if (variant >= 2) listed_pairs.push_back({i, j, variant == 4 ? 0 : 1e-4, variant == 4 ? 0 : 8e-9});
            if (variant == 2) listed_pairs.push_back({j, i, 1e-4, 8e-9});
        }
    }
}

System apply_shear_wave(System system, double amplitude) {
    const Matrix to_fraction = inverse(system.cell);
    for (Vector& position : system.positions) {
        const double shift = amplitude * std::sin(2 * std::numbers::pi * (position * to_fraction)[1]);
        position = position + shift / length(system.cell[0]) * system.cell[0];
    }
    return system;
}

LennardJonesResult sum_lennard_jones(const LennardJonesSystem& source) {
    const LennardJones& options = source.options;
    const System system = Enclosed(source.system, 100 * options.cutoff).system;
    const std::size_t count = system.size();
    LennardJonesResult result{{}, std::vector<Vector>(count), std::vector<double>(count), std::vector<Matrix>(count)};
    LennardJonesEnergies& energies = result.sums.lennard_jones;
    const auto add_half = [&](int atom, const Vector& r, const PairTerm& term, double& total) {
        const Vector force = term.force / length(r) * r;
        total += term.energy / 2;
        result.atom_energies[atom] += term.energy / 2;
        result.forces[atom] = result.forces[atom] + force;
        for (int a = 0; a < 3; ++a) result.atom_virials[atom][a] = result.atom_virials[atom][a] + r[a] / 2 * force;
    };
    const SpecialPairs special_pairs = collect_special_pairs(source);
    const Images images(system.cell, options.cutoff);
    for (int i = 0; i < system.size(); ++i) {
        for (int j = 0; j < system.size(); ++j) {
            const Vector separation = system.positions[i] - system.positions[j];
            const auto special = special_pairs.find({i, j});
            const bool skips_nearest = i == j || special != special_pairs.end();
            const Vector nearest = skips_nearest ? find_nearest_image(system.cell, separation) : Vector{};
            if (special != special_pairs.end() && special->second.c12 != 0)
                add_half(i, nearest, compute_pair_term({}, special->second, length(nearest)), energies.listed_pairs);
            images.for_each(separation, [&](const Vector& r, double distance) {
                if (skips_nearest && length(r - nearest) < 1e-6 * options.cutoff) return;
                PairCoefficients pair = get_pair_coefficients(source, i, j);
                // The lattice sum has the geometric mean at every distance.
                if (options.long_range == LongRange::Mesh)
                    pair.c6 -=
                        std::sqrt(get_pair_coefficients(source, i, i).c6 * get_pair_coefficients(source, j, j).c6);
                if (pair.c6 != 0 || pair.c12 != 0)
                    add_half(i, r, compute_pair_term(options, pair, distance), energies.pairs);
            });
        }
    }
    if (options.long_range == LongRange::Tail) add_tail(result, source);
    result.sums.energy = energies.pairs + energies.listed_pairs + energies.long_range;
    for (const Matrix& virial : result.atom_virials) {
        for (int a = 0; a < 3; ++a) result.sums.virial[a] = result.sums.virial[a] + virial[a];
    }
    if (options.long_range == LongRange::Mesh) add_lattice_sum(result, source);
    return result;
}

LennardJonesResult compute_all_outputs(Plan& plan, const Atoms& atoms, Request request, double initial_value) {
    const std::size_t count = atoms.positions.count;
    const Vector row{initial_value, initial_value, initial_value};
    LennardJonesResult result{{}, {count, row}, std::vector(count, initial_value), {count, Matrix{row, row, row}}};
    request.forces = vectors(flatten_values(result.forces).data(), count);
    request.atom_energies = scalars(result.atom_energies.data(), count);
    request.atom_virials = tensors(flatten_values(result.atom_virials).data(), count);
    request.virial = true;
    result.sums = plan.compute(atoms, request);
    return result;
}

testing::AssertionResult is_near(const LennardJonesResult& actual, const LennardJonesResult& expected,
                                 double tolerance) {
    testing::Message failures;
    const auto compare = [&](const char* name, double error, double scale) {
        if (!(error <= tolerance * scale)) failures << " " << name << ": " << error / scale << ";";
    };
    double energy_scale = 0;
    for (const double energy : expected.atom_energies) energy_scale += std::abs(energy);
    compare("energy", std::abs(actual.sums.energy - expected.sums.energy), energy_scale);
    for (const auto& [name, member] : {std::pair("pairs", &LennardJonesEnergies::pairs),
                                       {"listed_pairs", &LennardJonesEnergies::listed_pairs},
                                       {"long_range", &LennardJonesEnergies::long_range}}) {
        if (const double energy = expected.sums.lennard_jones.*member; !std::isnan(energy))
            compare(name, std::abs(actual.sums.lennard_jones.*member - energy), energy_scale);
    }
    for (int a = 0; a < 3; ++a)
        compare("virial", length(actual.sums.virial[a] - expected.sums.virial[a]), 10 * energy_scale);
    const auto compare_arrays = [&](const char* name, const auto& actual_values, const auto& expected_values) {
        if (actual_values.empty() || expected_values.empty()) return;
        compare(name, measure_distance(flatten_values(actual_values), flatten_values(expected_values)),
                measure_distance(flatten_values(expected_values)));
    };
    compare_arrays("forces", actual.forces, expected.forces);
    compare_arrays("atom_energies", actual.atom_energies, expected.atom_energies);
    compare_arrays("atom_virials", actual.atom_virials, expected.atom_virials);
    if (failures.GetString().empty()) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "these relative errors exceed " << tolerance << ":" << failures;
}

LennardJonesResult add_scaled(LennardJonesResult a, double factor, const LennardJonesResult& b) {
    const auto add_values = [&](std::span<double> target, std::span<const double> source) {
        for (std::size_t k = 0; k < target.size(); ++k) target[k] += factor * source[k];
    };
    add_values({&a.sums.energy, sizeof(Result) / sizeof(double)}, {&b.sums.energy, sizeof(Result) / sizeof(double)});
    add_values(flatten_values(a.forces), flatten_values(b.forces));
    add_values(a.atom_energies, b.atom_energies);
    add_values(flatten_values(a.atom_virials), flatten_values(b.atom_virials));
    return a;
}

}  // namespace ewaldine::test
