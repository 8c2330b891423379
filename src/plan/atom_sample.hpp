#pragma once

#include <cstdint>

#include "ewaldine/plan.hpp"
#include "math/lattice.hpp"

namespace ewaldine {

/// A few atoms at evenly spaced indices, which stand for a configuration.
class AtomSample {
public:
    AtomSample() = default;
    /// Reads the first charge state. Device arrays are read after the work on `stream`; host arrays allocate nothing.
    AtomSample(const Atoms& atoms, void* stream);

    /// Identifies the configuration, in either precision.
    [[nodiscard]] std::uint32_t compute_fingerprint() const;
    /// The same for a choice of parameters that also depended on these two arguments.
    [[nodiscard]] std::uint32_t compute_fingerprint(Precision precision, std::size_t exclusion_count) const;

    /// The RMS displacement in units of `spacing`, in quadrature with the relative change of the charges. Wrapping and
    /// straining the atoms with the cell count for nothing: each sample has its own lattice.
    [[nodiscard]] double measure_change(const Lattice& lattice, const AtomSample& earlier,
                                        const Lattice& earlier_lattice, double spacing) const;

private:
    static constexpr std::size_t kCapacity = 32;

    std::size_t atom_count_ = 0;
    std::array<Vector, kCapacity> positions_{};
    std::array<double, kCapacity> charges_{};
};

}  // namespace ewaldine
