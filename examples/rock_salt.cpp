// The Madelung constant of rock salt, from its primitive cell.
#include <array>
#include <cstdio>
#include <ewaldine/ewaldine.hpp>

int main() try {
    const ewaldine::Cell cell({{{0, 1, 1}, {1, 0, 1}, {1, 1, 0}}});
    const std::array<double, 6> positions{0, 0, 0, 1, 0, 0};
    const std::array<double, 2> charges{1, -1};
    const ewaldine::Atoms atoms{ewaldine::vectors(positions.data(), 2), ewaldine::scalars(charges.data(), 2)};

    const ewaldine::Parameters parameters = ewaldine::choose_parameters(atoms, cell, {.tolerance = 1e-10});
    ewaldine::Plan plan(cell, parameters, {.coulomb_constant = 1});

    std::array<double, 6> forces{};
    const ewaldine::Result result =
        plan.compute(atoms, {.forces = ewaldine::vectors(forces.data(), 2), .virial = true});
    std::printf("Madelung constant %.9f\n", -result.energy);
} catch (const ewaldine::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
