// Seeded systems of charges. Nothing here uses the library's own geometry.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "ewaldine/ewaldine.hpp"

namespace ewaldine::test {

Vector operator+(const Vector& a, const Vector& b);
Vector operator-(const Vector& a, const Vector& b);
Vector operator*(double factor, const Vector& a);
/// The row vector times the matrix.
Vector operator*(const Vector& row, const Matrix& m);
Matrix operator*(const Matrix& a, const Matrix& b);
double inner(const Vector& a, const Vector& b);
double length(const Vector& a);
Matrix inverse(const Matrix& m);
Matrix diagonal(double x, double y, double z);
inline Matrix cubic(double edge) { return diagonal(edge, edge, edge); }

inline void append_values(std::vector<double>& target, std::span<const double> values) {
    target.insert(target.end(), values.begin(), values.end());
}

/// A generator whose sequence is independent of the standard library.
class Random {
public:
    explicit Random(std::uint64_t seed) : engine_(seed) {}
    double uniform(double low = 0, double high = 1);
    Vector in_cube(double low = 0, double high = 1);
    Vector direction();

private:
    std::mt19937_64 engine_;
};

struct System {
    Matrix cell = cubic(1);
    std::vector<Vector> positions = {};
    std::vector<double> charges = {};
    std::vector<Exclusion> exclusions = {};
    Interaction interaction = Interaction::Coulomb;
    int open_axis = -1;

    [[nodiscard]] int size() const { return static_cast<int>(charges.size()); }
    [[nodiscard]] Atoms atoms() const;
    [[nodiscard]] Cell lattice() const { return Cell(cell, {open_axis != 0, open_axis != 1, open_axis != 2}); }
    [[nodiscard]] System with_charges(const std::vector<double>& others) const;
    /// The sizes of the charges become the square roots of C6.
    [[nodiscard]] System as_dispersion() const;
    /// The open vector becomes zero.
    [[nodiscard]] System as_slab(int axis) const;
    void add(const Vector& position, double charge);
    /// Every position and cell vector times the matrix.
    [[nodiscard]] System deformed(const Matrix& deformation) const;
    [[nodiscard]] System repeated(int x, int y, int z) const;
    /// Only the molecules of three atoms whose first atom passes the test.
    [[nodiscard]] System molecules_where(bool (*keep)(const Vector&)) const;
};

inline constexpr Matrix kTriclinic{{{2.1, 0.1, -0.2}, {0.6, 1.9, 0.1}, {-0.5, 0.7, 2.4}}};

/// Charges of +1 and -1 in turn, anywhere in the cell.
System random_charges(int count, const Matrix& cell, std::uint64_t seed);
/// The same with no two closer than half their mean spacing, and charges of any size.
System spaced_charges(int count, const Matrix& cell, std::uint64_t seed);
/// Chains of four charges with their 1-2 and 1-3 pairs excluded and their 1-4 pair scaled. Not neutral.
System chains(int count, const Matrix& cell, std::uint64_t seed);
/// Rock salt that Monte Carlo moves have melted.
System molten_salt(int cells, std::uint64_t seed);
/// The equilibrated water in python/ewaldine/data.
System water();

System rock_salt(double edge);
System caesium_chloride(double edge);
System zinc_blende(double edge);
System perovskite(double edge);
System displace_randomly(System system, double amplitude, std::uint64_t seed);

}  // namespace ewaldine::test
