#include "support/errors.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/images.hpp"

namespace ewaldine::test {

double atom_spacing(const System& source) {
    // With this much vacuum only a slab's local density counts.
    const Enclosed unpadded(source, 1);
    const System system = Enclosed(source, 4 * unpadded.thickness + 40 * std::sqrt(unpadded.area)).system;
    std::vector<Vector> charged;
    for (int i = 0; i < system.size(); ++i) {
        if (system.charges[i] != 0) charged.push_back(system.positions[i]);
    }
    const double density = static_cast<double>(charged.size()) / Cell(system.cell).volume();
    // A 32nd neighbour beyond this radius means a local density too low to count.
    const double radius = 2 / std::cbrt(density);
    const Images images(system.cell, radius);
    std::vector<double> radii(charged.size(), radius);
#pragma omp parallel for
    for (std::size_t i = 0; i < charged.size(); ++i) {
        std::vector<double> distances;  // The smallest is the self-distance, zero.
        for (const Vector& other : charged) {
            images.for_each(charged[i] - other, [&](const Vector&, double r) { distances.push_back(r); });
        }
        if (distances.size() <= 32) continue;
        std::ranges::nth_element(distances, distances.begin() + 32);
        radii[i] = distances[32];
    }
    std::ranges::sort(radii);
    const double local_density = 32 / (4 * std::numbers::pi / 3 * std::pow(radii[radii.size() / 2], 3));
    return 1 / std::cbrt(std::max(density, local_density / 2));
}

Units get_units(const System& system, double spacing) {
    const auto count = static_cast<double>(system.size() - std::ranges::count(system.charges, 0.0));
    double square_charge = 0;
    for (const double charge : system.charges) square_charge += charge * charge / count;
    const double force =
        square_charge *
        (system.interaction == Interaction::Coulomb ? kCoulombConstant / std::pow(spacing, 2) : std::pow(spacing, -7));
    return {force, force * spacing / std::sqrt(square_charge), count * force * spacing};
}

Errors compute_errors(const System& system, double spacing, const EwaldResult& actual, const EwaldResult& expected) {
    double count = 0;
    double force = 0;
    double potential = 0;
    for (int i = 0; i < system.size(); ++i) {
        if (system.charges[i] == 0) continue;
        count += 1;
        force += std::pow(length(actual.forces[i] - expected.forces[i]), 2);
        potential += std::pow(actual.potentials[i] - expected.potentials[i], 2);
    }
    double virial = 0;
    for (int a = 0; a < 3; ++a) virial += std::pow(length(actual.virial[a] - expected.virial[a]), 2);
    const Units units = get_units(system, spacing);
    return {.force = std::sqrt(force / count) / units.force,
            .potential = std::sqrt(potential / count) / units.potential,
            .energy = std::abs(actual.energy - expected.energy) / units.energy,
            .virial = std::sqrt(virial) / (10 * units.energy)};
}

MaxError::operator double() const {
    if (std::isnan(errors.force + errors.potential + errors.energy + errors.virial)) return HUGE_VAL;
    return std::max({errors.force, errors.potential, errors.energy, errors.virial});
}

void PrintTo(const MaxError& error, std::ostream* stream) {
    const double maximum = error;
    const auto print_error = [&](const char* name, double value, const char* suffix) {
        *stream << name << ' ' << value << (value == maximum || std::isnan(value) ? " [maximum]" : "") << suffix;
    };
    *stream << maximum << " (";
    print_error("forces", error.errors.force, ", ");
    print_error("potentials", error.errors.potential, ", ");
    print_error("energy", error.errors.energy, ", ");
    print_error("virial", error.errors.virial, ")");
}

}  // namespace ewaldine::test
