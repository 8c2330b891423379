// The charges around one charge, counted in spherical shells. Lengths are in units of the search radius.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "parameters/bins.hpp"

namespace ewaldine {

/// Shells are about 2% thick.
inline constexpr int kShells = 512;
inline constexpr int kShellsPerOctave = 32;
using ShellProfile = std::array<double, kShells>;

/// The tolerance's definition takes the local density from the distance to this neighbour.
inline constexpr int kDensityNeighbour = 32;

// The leading bits of a float are a cheap logarithm.
inline constexpr int kShellShift = 19;
inline constexpr int kFirstShell = (std::bit_cast<int>(1.0F) >> kShellShift) - kShells;

inline int get_shell_index(double r2) {
    return std::clamp((std::bit_cast<int>(static_cast<float>(r2)) >> kShellShift) - kFirstShell, 0, kShells - 1);
}

inline double get_outer_radius(int shell) {
    return std::sqrt(std::bit_cast<float>((shell + 1 + kFirstShell) << kShellShift));
}

inline double get_sphere_volume(double radius) { return 4 * kPi / 3 * cube(radius); }

/// The central charge's own images count as neighbours, but are left out of `charge`.
struct Neighbourhood {
    Neighbourhood(const Bins& bins, int centre, std::span<const Bins::Neighbour> neighbours) {
        for (const auto& [index, r2] : neighbours) {
            const int shell = get_shell_index(r2);
            const double value = bins.charges()[index].charge;
            first_shell = std::min(first_shell, shell);
            count[shell] += 1;
            square_charge[shell] += square(value);
            if (index != centre) charge[shell] += value;
        }
        double total = 0;
        density_shell = first_shell;
        while (density_shell < kShells && (total += count[density_shell]) < kDensityNeighbour) ++density_shell;
    }

    ShellProfile count{};
    ShellProfile charge{};
    ShellProfile square_charge{};
    int first_shell = kShells;  ///< The innermost non-empty shell.
    int density_shell = 0;      ///< The shell that contains neighbour number kDensityNeighbour, or kShells.
};

}  // namespace ewaldine
