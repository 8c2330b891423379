// Atoms that move as in a simulation, for timing.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/access.hpp"
#include "math/lattice.hpp"

namespace ewaldine {

struct BenchmarkSystemOptions {
    Atoms atoms;  ///< In host memory.
    Device device;
    Precision precision;
    double step_length;
    bool graph;
    Vector fixed;  ///< A unit vector that no atom moves along, or zero.
};

/// Owns a copy of the atoms, and an array for their forces, on one device.
class BenchmarkSystem {
public:
    virtual ~BenchmarkSystem() = default;

    [[nodiscard]] Atoms atoms() const {
        return has_states_ ? Atoms{positions_, {}, charges_} : Atoms{positions_, charges_[0]};
    }
    [[nodiscard]] View forces() const { return forces_; }
    /// The stream that `step` must use.
    [[nodiscard]] virtual void* stream() const = 0;

    struct TimingSample {
        double seconds = 0;
        int steps = 0;

        [[nodiscard]] double mean() const { return seconds / steps; }
    };
    /// Moves the atoms and calls `step`, at least this many times. Returns the time that `step` adds.
    virtual TimingSample time(int steps, const std::function<void()>& step) = 0;

protected:
    /// upload(array, components) returns a persistent copy on the device.
    void upload_atoms(const Atoms& atoms, const std::function<View(const ConstView&, int)>& upload) {
        positions_ = upload(atoms.positions, 3);
        forces_ = upload(atoms.positions, 3);
        for (const ConstView& charges : get_charge_sets(atoms)) charges_.push_back(upload(charges, 1));
        has_states_ = !atoms.states.empty();
    }

    [[nodiscard]] const View& positions() const { return positions_; }

private:
    View positions_;
    View forces_;
    std::vector<ConstView> charges_;
    bool has_states_ = false;
};

/// Moves an atom by a step whose RMS length is given.
EWALDINE_HD void displace_atom(const View& positions, int atom, unsigned step, double length, const Vector& fixed) {
    std::uint64_t bits = std::uint64_t{step} << 32 | static_cast<unsigned>(atom / 3);
    for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 29) * 0x9E3779B97F4A7C15U + 1;
    Vector move{};
    EWALDINE_UNROLL
    for (int c = 0; c < 3; ++c)
        move[c] = static_cast<float>(static_cast<unsigned>(bits >> (43 - 21 * c)) & 0x1FFFFF) * 0x1p-20F - 1;
    move = minus(move, scaled(fixed, dot(move, fixed)));
    EWALDINE_UNROLL
    for (int c = 0; c < 3; ++c) store(positions, atom, c, static_cast<float>(length * move[c]), true);
}

}  // namespace ewaldine
