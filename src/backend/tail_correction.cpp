#include "backend/tail_correction.hpp"

#include <cmath>
#include <utility>

namespace ewaldine {

namespace {

using Coefficients = LennardJonesCoefficients<double>;

/// For each atom, the sum of its coefficients with all atoms, itself included. It takes linear time.
std::vector<Coefficients> sum_coefficients(const LennardJonesModel& model) {
    std::vector<Coefficients> sums(model.atom_count);
    if (model.source == CoefficientSource::Table) {
        std::vector<double> counts(model.type_count);
        for (const int type : model.types) ++counts[type];
        std::vector<Coefficients> rows(model.type_count);
        for (std::size_t k = 0; k < model.table.size(); ++k) {
            rows[k / model.type_count].c6 += counts[k % model.type_count] * model.table[k].c6;
            rows[k / model.type_count].c12 += counts[k % model.type_count] * model.table[k].c12;
        }
        for (int atom = 0; atom < model.atom_count; ++atom) sums[atom] = rows[model.types[atom]];
    } else if (model.source == CoefficientSource::Geometric) {
        MixingFactors<double> total{};
        for (const auto& [root_c6, root_c12] : model.factors)
            total = {total.root_c6 + root_c6, total.root_c12 + root_c12};
        for (int atom = 0; atom < model.atom_count; ++atom)
            sums[atom] = mix_coefficients(model.source, model.factors[atom], total);
    } else {
        // The binomial expansion of (sigma_i / 2 + sigma_j / 2)^n separates into moments over j.
        std::array<double, 13> moments{};
        for (const auto& [half_sigma, root_energy] : model.factors) {
            for (double term = root_energy; double& moment : moments) moment += std::exchange(term, term * half_sigma);
        }
        const auto expand_power = [&](const MixingFactors<double>& atom, int power) {
            double sum = 0;
            double binomial = 1;
            for (int k = 0; k <= power; binomial *= (power - k) / (k + 1.0), ++k)
                sum = sum * atom.root_c6 + binomial * moments[k];
            return atom.root_c12 * sum;
        };
        for (int atom = 0; atom < model.atom_count; ++atom)
            sums[atom] = {expand_power(model.factors[atom], 6), expand_power(model.factors[atom], 12)};
    }
    return sums;
}

/// The integrals over all space for one power of r, whose coefficient in `unit` is 1. Its offset is the modifier's
/// shift, which the integral counts for an atom's pair with itself too.
TailCorrection integrate_power(const LennardJonesModel& model, const Coefficients& unit) {
    const LennardJonesShape<double> shape = model.make_shape<double>(nullptr);
    const double shift = unit.c12 * shape.shift.c12 - unit.c6 * shape.shift.c6;
    const double start = shape.form == LennardJonesForm::Plain ? 1 : model.switch_start;
    double energy = unit.c12 / 9 - unit.c6 / 3 + shift * cube(start) / 3;
    double virial = 12 * unit.c12 / 9 - 6 * unit.c6 / 3;
    // Nodes that are uniform in log r resolve the powers for any switch_distance.
    const Quadrature quadrature(64);
    for (std::size_t k = 0; k < quadrature.nodes.size(); ++k) {
        const double r = std::pow(start, static_cast<double>(quadrature.nodes[k]));
        const double weight = -std::log(start) * static_cast<double>(quadrature.weights[k]) * cube(r);
        const auto full = compute_bare_lennard_jones<double>(unit, 1 / square(r));
        const auto modified = compute_lennard_jones(shape.form, shape, unit, 0.0, r * r, 1 / r);
        energy += weight * (full.potential - modified.potential);
        virial += weight * r * r * (full.force - modified.force);
    }
    const double measure = 4 * kPi * cube(model.cutoff);
    return {measure * energy, measure * virial / 3, -shift};
}

}  // namespace

std::vector<TailCorrection> compute_atom_tails(const LennardJonesModel& model) {
    const TailCorrection sixth = integrate_power(model, {1, 0});
    const TailCorrection twelfth = integrate_power(model, {0, 1});
    const std::vector<Coefficients> sums = sum_coefficients(model);
    const double half = model.energy_unit / 2;
    std::vector<TailCorrection> tails;
    tails.reserve(model.atom_count);
    for (int atom = 0; atom < model.atom_count; ++atom) {
        const auto [c6, c12] = sums[atom];
        const Coefficients self = model.get_coefficients(atom, atom);
        tails.push_back({half * (c6 * sixth.energy_integral + c12 * twelfth.energy_integral),
                         half * (c6 * sixth.virial_integral + c12 * twelfth.virial_integral),
                         half * (self.c6 * sixth.offset + self.c12 * twelfth.offset)});
    }
    return tails;
}

}  // namespace ewaldine
