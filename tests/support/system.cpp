#include "support/system.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

namespace ewaldine::test {

Vector operator+(const Vector& a, const Vector& b) { return {a[0] + b[0], a[1] + b[1], a[2] + b[2]}; }
Vector operator-(const Vector& a, const Vector& b) { return {a[0] - b[0], a[1] - b[1], a[2] - b[2]}; }
Vector operator*(double factor, const Vector& a) { return {factor * a[0], factor * a[1], factor * a[2]}; }
Vector operator*(const Vector& row, const Matrix& m) { return row[0] * m[0] + row[1] * m[1] + row[2] * m[2]; }
Matrix operator*(const Matrix& a, const Matrix& b) { return {a[0] * b, a[1] * b, a[2] * b}; }
double inner(const Vector& a, const Vector& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
double length(const Vector& a) { return std::sqrt(inner(a, a)); }
Matrix diagonal(double x, double y, double z) { return {{{x, 0, 0}, {0, y, 0}, {0, 0, z}}}; }

Matrix inverse(const Matrix& m) {
    Matrix adjugate{};
    for (int i = 0; i < 3; ++i) {
        for (int j = 0; j < 3; ++j) {
            adjugate[j][i] = m[(i + 1) % 3][(j + 1) % 3] * m[(i + 2) % 3][(j + 2) % 3] -
                             m[(i + 1) % 3][(j + 2) % 3] * m[(i + 2) % 3][(j + 1) % 3];
        }
    }
    return adjugate * cubic(1 / (m[0] * adjugate)[0]);
}

double Random::uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53;
}

Vector Random::in_cube(double low, double high) { return {uniform(low, high), uniform(low, high), uniform(low, high)}; }

Vector Random::direction() {
    for (;;) {
        const Vector v = in_cube(-1, 1);
        if (length(v) < 1) return 1 / length(v) * v;
    }
}

Atoms System::atoms() const {
    return {vectors(positions.empty() ? nullptr : positions[0].data(), positions.size()),
            scalars(charges.data(), charges.size())};
}

void System::add(const Vector& position, double charge) {
    positions.push_back(position);
    charges.push_back(charge);
}

System System::deformed(const Matrix& deformation) const {
    System result = *this;
    result.cell = cell * deformation;
    for (Vector& position : result.positions) position = position * deformation;
    return result;
}

System System::with_charges(const std::vector<double>& others) const {
    System result = *this;
    result.charges = others;
    return result;
}

System System::as_dispersion() const {
    System result = *this;
    result.interaction = Interaction::Dispersion;
    for (double& charge : result.charges) charge = std::abs(charge);
    return result;
}

System System::as_slab(int axis) const {
    System result = *this;
    result.open_axis = axis;
    result.cell[axis] = {};
    return result;
}

System System::repeated(int x, int y, int z) const {
    System result{.cell = diagonal(x, y, z) * cell, .interaction = interaction, .open_axis = open_axis};
    for (int copy = 0; copy < x * y * z; ++copy) {
        const std::array<int, 3> n{copy % x, copy / x % y, copy / x / y};
        const Vector shift = Vector{1.0 * n[0], 1.0 * n[1], 1.0 * n[2]} * cell;
        for (int i = 0; i < size(); ++i) result.add(positions[i] + shift, charges[i]);
        for (const auto& [i, j, scale] : exclusions) {
            result.exclusions.push_back({i + copy * size(), j + copy * size(), scale});
        }
    }
    return result;
}

namespace {

void exclude_last_three(System& system) {
    const int first = system.size() - 3;
    system.exclusions.insert(system.exclusions.end(), {{first, first + 1}, {first, first + 2}, {first + 1, first + 2}});
}

/// Exact in a rectangular cell, and otherwise accurate enough to enforce a minimum distance.
double compute_wrapped_distance(const Vector& r, const Matrix& cell, const Matrix& to_fraction) {
    Vector s = r * to_fraction;
    for (double& component : s) component -= std::round(component);
    return length(s * cell);
}

System make_from_fractions(double edge, std::initializer_list<std::pair<Vector, double>> basis) {
    System system{.cell = cubic(edge)};
    for (const auto& [fraction, charge] : basis) system.add(edge * fraction, charge);
    return system;
}

System make_two_fcc_sublattices(double edge, const Vector& offset, double charge) {
    System system{.cell = cubic(edge)};
    for (const Vector& site : {Vector{0, 0, 0}, Vector{0, 0.5, 0.5}, Vector{0.5, 0, 0.5}, Vector{0.5, 0.5, 0}}) {
        system.add(edge * site, charge);
        system.add(edge * (site + offset), -charge);
    }
    return system;
}

}  // namespace

System System::molecules_where(bool (*keep)(const Vector&)) const {
    System result{.cell = cell};
    for (int first = 0; first < size(); first += 3) {
        if (!keep(positions[first])) continue;
        for (int i = first; i < first + 3; ++i) result.add(positions[i], charges[i]);
        exclude_last_three(result);
    }
    return result;
}

System random_charges(int count, const Matrix& cell, std::uint64_t seed) {
    Random random(seed);
    System system{.cell = cell};
    for (int i = 0; i < count; ++i) system.add(random.in_cube() * cell, i % 2 == 0 ? 1 : -1);
    return system;
}

System spaced_charges(int count, const Matrix& cell, std::uint64_t seed) {
    Random random(seed);
    System system{.cell = cell};
    const Matrix to_fraction = inverse(cell);
    const double min_distance = 0.5 * std::cbrt(Cell(cell).volume() / count);
    while (system.size() < count) {
        const Vector position = random.in_cube() * cell;
        const auto is_too_close = [&](const Vector& other) {
            return compute_wrapped_distance(position - other, cell, to_fraction) < min_distance;
        };
        if (std::ranges::none_of(system.positions, is_too_close)) system.add(position, random.uniform(-1, 1));
    }
    return system;
}

System chains(int count, const Matrix& cell, std::uint64_t seed) {
    Random random(seed);
    System system{.cell = cell};
    for (Vector position : spaced_charges(count, cell, seed + 1).positions) {
        const Vector along = random.direction();
        for (int link = 0; link < 4; ++link) {
            system.add(position, random.uniform(-0.7, 0.9));
            position = position + 0.08 * along + 0.03 * random.direction();
        }
        const int last = system.size() - 1;
        exclude_last_three(system);
        system.exclusions.insert(system.exclusions.end(),
                                 {{last - 3, last - 2}, {last - 1, last - 3}, {last - 3, last, 0.5}});
    }
    return system;
}

System molten_salt(int cells, std::uint64_t seed) {
    // Hard spheres with a screened attraction between unlike charges, at the density of molten NaCl.
    System system = rock_salt(0.63).repeated(cells, cells, cells);
    const Matrix to_fraction = inverse(system.cell);
    const auto compute_energy = [&](int i, const Vector& position) {
        double sum = 0;
        for (int j = 0; j < system.size(); ++j) {
            const double r =
                j == i ? 9 : compute_wrapped_distance(position - system.positions[j], system.cell, to_fraction);
            if (r < 0.7) sum += r < 0.23 ? 1e9 : 3 * system.charges[i] * system.charges[j] * std::exp(-5 * r) / r;
        }
        return sum;
    };
    Random random(seed);
    for (int move = 0; move < 60 * system.size(); ++move) {
        const int i = move % system.size();
        const Vector trial = system.positions[i] + random.in_cube(-0.1, 0.1);
        if (random.uniform() < std::exp(compute_energy(i, system.positions[i]) - compute_energy(i, trial)))
            system.positions[i] = trial;
    }
    return system;
}

System water() {
    std::ifstream file(EWALDINE_DATA_DIR "/water.rst7");
    std::string line;
    int count = 0;
    std::getline(file, line);
    file >> count;
    std::getline(file, line);
    const auto read_vector = [&] {
        Vector angstrom{};
        file >> angstrom[0] >> angstrom[1] >> angstrom[2];
        return 0.1 * angstrom;
    };
    System system;
    while (system.size() < count) {
        for (const double charge : {-0.8476, 0.4238, 0.4238}) system.add(read_vector(), charge);
        exclude_last_three(system);
    }
    system.cell = cubic(read_vector()[0]);
    if (!file) throw std::runtime_error("cannot read water.rst7: run from the repository, or set EWALDINE_DATA_DIR");
    return system;
}

System rock_salt(double edge) { return make_two_fcc_sublattices(edge, {0.5, 0, 0}, 1); }
System zinc_blende(double edge) { return make_two_fcc_sublattices(edge, {0.25, 0.25, 0.25}, 1); }
System caesium_chloride(double edge) { return make_from_fractions(edge, {{{0, 0, 0}, 1}, {{0.5, 0.5, 0.5}, -1}}); }

System perovskite(double edge) {
    // The B cation is off centre, so the crystal is polar and its forces are not zero.
    return make_from_fractions(
        edge, {{{0, 0, 0}, 2}, {{0.5, 0.5, 0.54}, 4}, {{0.5, 0.5, 0}, -2}, {{0.5, 0, 0.5}, -2}, {{0, 0.5, 0.5}, -2}});
}

System displace_randomly(System system, double amplitude, std::uint64_t seed) {
    Random random(seed);
    for (Vector& position : system.positions) position = position + random.in_cube(-amplitude, amplitude);
    return system;
}

}  // namespace ewaldine::test
