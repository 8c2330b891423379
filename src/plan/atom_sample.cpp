#include "plan/atom_sample.hpp"

#include <bit>

#include "core/access.hpp"
#include "plan/devices.hpp"

namespace ewaldine {
namespace {

/// One step of FNV-1a, on a whole word.
std::uint32_t hash_word(std::uint32_t hash, std::uint32_t word) { return (hash ^ word) * 16777619U; }

}  // namespace

AtomSample::AtomSample(const Atoms& atoms, void* stream) : atom_count_(atoms.positions.count) {
    const std::size_t count = std::min(atom_count_, kCapacity);
    if (count == 0) return;
    // A multiple of two or three would keep to one element of water or of a salt.
    auto step = static_cast<std::ptrdiff_t>(atom_count_ / count);
    while (step % 2 == 0 || step % 3 == 0) --step;
    const auto read_array = [&](ConstView view, int components, const View& target) {
        view.count = count;
        view.stride *= step;
        std::vector<double> storage;
        copy(on_host(view, components, stream, storage), target, components);
    };
    read_array(atoms.positions, 3, vectors(positions_[0].data(), count));
    read_array(get_charge_sets(atoms).front(), 1, scalars(charges_.data(), count));
}

std::uint32_t AtomSample::compute_fingerprint() const {
    std::uint32_t hash = hash_word(2166136261U, static_cast<std::uint32_t>(atom_count_));
    for (std::size_t k = 0; k < kCapacity; ++k) {
        for (const double value : {positions_[k][0], positions_[k][1], positions_[k][2], charges_[k]})
            hash = std::rotl(hash_word(hash, std::bit_cast<std::uint32_t>(static_cast<float>(value))), 5);
    }
    return hash;
}

std::uint32_t AtomSample::compute_fingerprint(Precision precision, std::size_t exclusion_count) const {
    return hash_word(hash_word(compute_fingerprint(), 1 + static_cast<std::uint32_t>(precision)),
                     static_cast<std::uint32_t>(exclusion_count));
}

double AtomSample::measure_change(const Lattice& lattice, const AtomSample& earlier, const Lattice& earlier_lattice,
                                  double spacing) const {
    double square_displacement = 0;
    double square_charge_change = 0;
    double square_charge = 0;
    for (std::size_t k = 0; k < kCapacity; ++k) {
        Vector moved = minus(lattice.fractional(positions_[k]), earlier_lattice.fractional(earlier.positions_[k]));
        for (double& fraction : moved) fraction -= std::rint(fraction);
        moved = lattice.cartesian(moved);
        square_displacement += dot(moved, moved);
        square_charge_change += square(charges_[k] - earlier.charges_[k]);
        square_charge += std::max(square(charges_[k]), square(earlier.charges_[k]));
    }
    const auto count = static_cast<double>(std::clamp<std::size_t>(atom_count_, 1, kCapacity));
    const double count_change =
        1 - static_cast<double>(earlier.atom_count_) / std::max(1.0, static_cast<double>(atom_count_));
    return std::sqrt(square_displacement / (count * square(spacing)) + square(count_change) +
                     (square_charge > 0 ? square_charge_change / square_charge : 0));
}

}  // namespace ewaldine
