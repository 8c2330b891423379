// A crystal of rock salt for the two MPI examples, cut into layers.
#pragma once

#include <cstdio>
#include <ewaldine/ewaldine.hpp>
#include <vector>

struct Layers {
    static constexpr int kSide = 8;
    static constexpr double kAlpha = 4.5;  // So large that the pair term, which is the engine's, is negligible.

    Layers(int part, int part_count) {
        for (int x = kSide * part / part_count; x < kSide * (part + 1) / part_count; ++x) {
            for (int y = 0; y < kSide; ++y) {
                for (int z = 0; z < kSide; ++z)
                    xyzq.insert(xyzq.end(), {1.0 * x, 1.0 * y, 1.0 * z, (x + y + z) % 2 == 0 ? 1.0 : -1.0});
            }
        }
        forces.resize(3 * get_atom_count());
    }

    [[nodiscard]] std::size_t get_atom_count() const { return xyzq.size() / 4; }
    [[nodiscard]] ewaldine::Atoms get_atoms() const {
        return {ewaldine::vectors(xyzq.data(), get_atom_count(), 4),
                ewaldine::scalars(xyzq.empty() ? nullptr : &xyzq[3], get_atom_count(), 4)};
    }
    [[nodiscard]] ewaldine::Request make_request() {
        return {.forces = ewaldine::vectors(forces.data(), get_atom_count())};
    }

    static void print(const ewaldine::Result& result) {
        std::printf("Madelung constant %.6f\n", -2 * result.energy / (kSide * kSide * kSide));
    }

    ewaldine::Cell cell = ewaldine::Cell::cube(kSide);
    std::vector<double> xyzq;
    std::vector<double> forces;
};
