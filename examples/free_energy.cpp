// A square lattice of ions as a slab, whose charges double from one state to the other.
#include <array>
#include <cstdio>
#include <ewaldine/ewaldine.hpp>

int main() try {
    using ewaldine::scalars;
    using ewaldine::vectors;
    const ewaldine::Cell cell({{{1, 1, 0}, {1, -1, 0}, {0, 0, 0}}}, {true, true, false});
    const std::array<double, 6> positions{0, 0, 0, 1, 0, 0};
    const std::array<double, 2> start{1, -1};
    const std::array<double, 2> end{2, -2};
    const std::array states{scalars(start.data(), 2), scalars(end.data(), 2)};
    const ewaldine::Atoms atoms{.positions = vectors(positions.data(), 2), .charges = {}, .states = states};

    ewaldine::Plan plan(cell, ewaldine::choose_parameters(atoms, cell, {.tolerance = 1e-10, .thickness = 2}),
                        {.coulomb_constant = 1});

    const std::array weights{0.7, 0.3};
    const ewaldine::Vector probe{0, 0, 0.5};
    std::array<double, 2> energies{};
    std::array<double, 2> atom_energies{};
    double potential = 0;
    plan.compute(atoms, {.states = {.weights = weights, .energies = scalars(energies.data(), 2)},
                         .probes = {.positions = vectors(probe.data(), 1), .potentials = scalars(&potential, 1)},
                         .atom_energies = scalars(atom_energies.data(), 2)});
    std::printf("dE/dlambda %.8f, potential %.8f, first ion's energy %.8f\n", energies[1] - energies[0], potential,
                atom_energies[0]);
} catch (const ewaldine::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
