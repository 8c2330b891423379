// The map-reduce functors that run between the stages, written once for every device.
#pragma once

#include <variant>

#include "backend/assemble.hpp"
#include "backend/atom_terms.hpp"
#include "backend/lennard_jones_model.hpp"

namespace ewaldine {

inline constexpr int kStatesAtOnce = 4;

/// The sums and maxima that a kernel reduces over its range. All start at zero.
struct ReductionResult {
    static constexpr int kSums = 4;
    std::array<double, kSums> sums{};
    std::array<double, 2> maxima{};

    EWALDINE_HD ReductionResult& operator+=(const ReductionResult& other) {
        for (int c = 0; c < kSums; ++c) sums[c] += other.sums[c];
        for (int c = 0; c < 2; ++c) maxima[c] = std::fmax(maxima[c], other.maxima[c]);
        return *this;
    }
};

/// A kernel is called as (index, valid, reduction) for each index below `count`, and returns an error. It multiplies
/// the caller's outputs by `valid`, which is NaN after an earlier error. All addresses are the device's. `total`
/// receives the reduction, unless it is null.
struct Range {
    int count;
    ReductionResult* total = nullptr;
};

/// Moves a scratch array to one of the caller's.
struct WriteArray {
    Range range;
    ConstView source;  ///< Without data it is zero.
    View target;
    int components;
    bool accumulate;
    const int* ids = nullptr;  ///< Each element's index in the target.
    ConstView charges{};       ///< With these, potentials become energies.

    EWALDINE_HD PackedError operator()(int i, double valid, ReductionResult& /*reduction*/) const {
        const double factor = charges.data != nullptr ? valid * load(charges, i) / 2 : valid;
        for (int c = 0; c < components; ++c)
            store(target, ids != nullptr ? ids[i] : i, c, factor * (source.data != nullptr ? load(source, i, c) : 0),
                  accumulate);
        return kNoError;
    }
};

/// Checks positions and, in a slab, finds how far they reach above and below the first atom.
struct CheckPoints {
    Range range;
    ConstView points;
    ErrorKind error;
    ConstView atoms;
    LatticeSource lattice;
    int open_axis;

    EWALDINE_HD PackedError operator()(int i, double /*valid*/, ReductionResult& reduction) const {
        const Lattice basis = lattice.get();
        const Vector r = load_vector(points, i);
        if (!is_usable_position(basis.fractional(r))) return pack_error(error, i);
        // In heights of the padded cell.
        const Matrix& across = basis.reciprocal;
        const double z = dot(open_axis == 0   ? across[0]
                             : open_axis == 1 ? across[1]
                                              : across[2],
                             minus(r, load_vector(atoms, 0)));
        reduction.maxima = {std::fmax(reduction.maxima[0], z), std::fmax(reduction.maxima[1], -z)};
        return kNoError;
    }
};

EWALDINE_HD PackedError check_slab_extent(double extent, const Slab& slab) {
    return extent > (1 + 1e-9) * slab.thickness ? pack_thickness_error(extent, slab.thickness) : kNoError;
}

/// Checks that the extents from CheckPoints together fit in the slab.
struct CheckThickness {
    Range range;
    const ReductionResult* extents;
    int extent_count;
    Slab slab;

    EWALDINE_HD PackedError operator()(int /*i*/, double /*valid*/, ReductionResult& /*reduction*/) const {
        ReductionResult all;
        for (int k = 0; k < extent_count; ++k) all += extents[k];
        return check_slab_extent((all.maxima[0] + all.maxima[1]) * slab.height, slab);
    }
};

/// Some of a regular grid's points.
struct MakeGridPoints {
    Range range;
    PotentialGrid grid;
    int first;
    View points;

    EWALDINE_HD PackedError operator()(int i, double /*valid*/, ReductionResult& /*reduction*/) const {
        const int index = first + i;
        const Int3& shape = grid.shape;
        const Int3 at{index / shape[2] / shape[1], index / shape[2] % shape[1], index % shape[2]};
        const Vector r =
            combine({1.0 * at[0] / shape[0], 1.0 * at[1] / shape[1], 1.0 * at[2] / shape[2]}, grid.vectors);
        for (int c = 0; c < 3; ++c) store(points, i, c, grid.origin[c] + r[c], false);
        return kNoError;
    }
};

struct WriteAtomVirials {
    Range range;
    ConstView charges;
    LatticeSource lattice;
    MeshKernel kernel;
    double background;  ///< As in UniformTerms.
    const Sums* sums;
    const Symmetric<double>* mesh_virials;  ///< For a charge of 2. Either array may be null.
    const Symmetric<double>* direct_virials;
    View target;
    bool accumulate;

    EWALDINE_HD PackedError operator()(int i, double valid, ReductionResult& /*reduction*/) const {
        const Lattice basis = lattice.get();
        const double potential = background == 0 ? 0 : background * sums->atoms.charge / basis.volume;
        const double half_charge = load(charges, i) / 2;
        for (int c = 0; c < 6; ++c) {
            double virial =
                half_charge * potential * background_virial(kernel, basis, symmetric_row(c), symmetric_column(c));
            if (mesh_virials != nullptr) virial += half_charge * mesh_virials[i][c];
            if (direct_virials != nullptr) virial += direct_virials[i][c];
            store_symmetric(target, i, c, valid * virial, accumulate);
        }
        return kNoError;
    }
};

/// A few consecutive charge states.
struct StateGroup {
    int first;
    int count;
    std::array<ConstView, kStatesAtOnce> charges;
    std::array<double, kStatesAtOnce> weights;
};

inline int group_count(const ComputeArgs& args) {
    return ceil_div(static_cast<int>(get_charge_sets(args.atoms).size()), kStatesAtOnce);
}

inline StateGroup state_group(const ComputeArgs& args, int index) {
    const std::span<const ConstView> sets = get_charge_sets(args.atoms);
    StateGroup group{
        index * kStatesAtOnce, std::min(kStatesAtOnce, static_cast<int>(sets.size()) - index * kStatesAtOnce), {}, {}};
    std::copy_n(sets.begin() + group.first, group.count, group.charges.begin());
    if (!args.atoms.states.empty())
        std::copy_n(args.states.weights.begin() + group.first, group.count, group.weights.begin());
    return group;
}

/// Adds a group to the weighted mean of the charges, and compares it with the first state.
struct MixStates {
    enum Sum { Perturbed, Changed, CommonSquares, PerturbedSquares };

    Range range;
    StateGroup group;
    ConstView reference;
    double inverse_weight;
    View mean;
    const std::uint8_t* known;  ///< The atoms that were perturbed when they were last listed. It may be null.
    std::uint8_t* found;        ///< Takes those that are now. If it is null, any other is an error.

    EWALDINE_HD PackedError operator()(int i, double /*valid*/, ReductionResult& reduction) const {
        const double start = load(reference, i);
        double change = 0;
        double largest = 0;
        bool differs = false;
        bool usable = true;
        for (int k = 0; k < group.count; ++k) {
            const double charge = load(group.charges[k], i);
            usable &= is_usable_charge(charge);
            differs |= charge != start;
            change += group.weights[k] * (charge - start);
            largest = std::max(largest, square(charge));
        }
        store(mean, i, 0, (group.first == 0 ? start : 0) + change * inverse_weight, group.first != 0);
        const bool listed = known != nullptr && known[i] != 0;
        if (!usable) return pack_error(ErrorKind::Charge, i);
        if (found == nullptr) return differs && !listed ? pack_error(ErrorKind::Perturbation, i) : kNoError;

        differs |= group.first != 0 && found[i] != 0;
        found[i] = differs ? 1 : 0;
        reduction.sums[Perturbed] += differs ? 1 : 0;
        reduction.sums[Changed] += differs != listed ? 1 : 0;
        reduction.sums[CommonSquares] += differs ? 0 : largest;
        reduction.sums[PerturbedSquares] += differs ? largest : 0;
        return kNoError;
    }
};

/// Checks a rank's atoms, and moves each by lattice vectors into a box of the grid, with the box's corner as the
/// origin.
struct WrapIntoSubdomain {
    enum Sum { Outside, FirstHeight };

    Range range;
    ConstView positions;
    StateGroup group;
    Lattice lattice;
    Vector
        corner;  ///< These three are fractions. An atom's stencil fits in the box if it is within reach of the middle.
    Vector middle;
    Vector reach;
    Vector across;  ///< In a slab the maxima take the extent along this, from the first atom.
    bool must_fit;
    Vector* wrapped;

    EWALDINE_HD PackedError operator()(int i, double /*valid*/, ReductionResult& reduction) const {
        constexpr double kRounds = 0x1.8p52;
        const Vector r = load_vector(positions, i);
        Vector s = lattice.fractional(r);
        const bool usable = is_usable_position(s);
        bool inside = true;
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a) {
            s[a] -= (s[a] - middle[a] + kRounds) - kRounds;
            inside &= std::abs(s[a] - middle[a]) <= reach[a];
        }
        wrapped[i] = usable ? lattice.cartesian(minus(s, corner)) : Vector{};
        reduction.sums[Outside] += inside ? 0 : 1;
        if (across[0] != 0 || across[1] != 0 || across[2] != 0) {
            const double z = dot(across, minus(r, load_vector(positions, 0)));
            reduction.maxima = {std::fmax(reduction.maxima[0], z), std::fmax(reduction.maxima[1], -z)};
            if (i == 0) reduction.sums[FirstHeight] = dot(across, r);
        }
        bool charged = true;
        for (int k = 0; k < group.count; ++k) charged &= is_usable_charge(load<float>(group.charges[k], i));
        return usable && charged && must_fit && !inside ? pack_error(ErrorKind::Box, i)
                                                        : get_atom_error(i, usable, charged);
    }
};

/// Copies the perturbed atoms, with the difference of two sets of charges. Invalid values become zero, and it or
/// MixStates reports them by the caller's indices.
struct GatherPerturbedAtoms {
    Range range;
    const int* ids;
    ConstView all_positions;
    LatticeSource lattice;
    ConstView plus;
    ConstView minus;  ///< It may be absent.
    View positions;
    View charges;

    EWALDINE_HD PackedError operator()(int i, double /*valid*/, ReductionResult& /*reduction*/) const {
        const Vector r = load_vector(all_positions, ids[i]);
        const bool is_position_valid = is_usable_position(lattice.get().fractional(r));
        const double charge = load(plus, ids[i]) - (minus.data != nullptr ? load(minus, ids[i]) : 0);
        for (int c = 0; c < 3; ++c) store(positions, i, c, is_position_valid ? r[c] : 0, false);
        store(charges, i, 0, std::isfinite(charge) ? charge : 0, false);
        return get_atom_error(ids[i], is_position_valid, true);
    }
};

/// For each of a group's states, the energy of its difference from the mean in the mean's potential.
struct SumCrossTerms {
    Range range;
    StateGroup group;
    const int* ids;
    ConstView mean;
    ConstView potentials;
    double inverse_weight;  ///< Of the potentials.

    EWALDINE_HD PackedError operator()(int i, double /*valid*/, ReductionResult& reduction) const {
        const double potential = inverse_weight * load(potentials, ids[i]);
        EWALDINE_UNROLL
        for (int k = 0; k < kStatesAtOnce; ++k) {
            if (k < group.count) reduction.sums[k] += (load(group.charges[k], ids[i]) - load(mean, ids[i])) * potential;
        }
        return kNoError;
    }
};

/// One pass's share of a state's sums.
struct StatePart {
    Sums* sums = nullptr;
    Terms terms = Terms::None;
    double factor = 1;
};

/// Writes a group's energies, and adds its weighted sums to the call's.
struct CombineStates {
    Range range;
    ComputeArgs args;  ///< It must request the energy, and no Lennard-Jones term.
    Sums* call_sums;
    StateGroup group;
    std::array<std::array<StatePart, 3>, kStatesAtOnce> parts;
    const ReductionResult* cross_terms;  ///< It may be null.

    EWALDINE_HD PackedError operator()(int /*i*/, double valid, ReductionResult& /*reduction*/) const {
        Sums total = group.first == 0 ? Sums{} : *call_sums;
        total.device_lattice = call_sums->device_lattice;
        for (int k = 0; k < group.count; ++k) {
            Sums state;
            state.device_lattice = total.device_lattice;
            for (const auto& [sums, terms, factor] : parts[k]) {
                if (terms != Terms::None) add_sums(state, *sums, terms, factor);
                if (has(terms, Terms::Background)) state.square_net_charge += factor * square(sums->atoms.charge);
            }
            add_sums(total, state, Terms::All, group.weights[k]);
            total.square_net_charge += group.weights[k] * state.square_net_charge;
            if (args.states.energies.data == nullptr) continue;
            const double energy = assemble(args, state).energy + (cross_terms != nullptr ? cross_terms->sums[k] : 0);
            store(args.states.energies, group.first + k, 0, valid * energy, false);
        }
        *call_sums = total;
        return kNoError;
    }
};

/// Validates the atoms, and sums their charges and squared charges.
struct SumCharges {
    Range range;
    Atoms atoms;
    LatticeSource lattice;

    EWALDINE_HD PackedError operator()(int i, double /*valid*/, ReductionResult& reduction) const {
        const double charge = load(atoms.charges, i);
        reduction.sums[0] += charge;
        reduction.sums[1] += square(charge);
        return get_atom_error(i, is_usable_position(lattice.get().fractional(load_vector(atoms.positions, i))),
                              is_usable_charge(charge));
    }
};

/// Moves the result of SumCharges to a pass's sums.
struct StoreChargeSums {
    Range range;
    const ReductionResult* total;
    Sums* sums;

    EWALDINE_HD PackedError operator()(int /*i*/, double /*valid*/, ReductionResult& /*reduction*/) const {
        sums->atoms = {total->sums[0], total->sums[1], {}};
        return kNoError;
    }
};

/// PairBackend::write_atom_outputs without a buffer.
struct WriteUniformTerms {
    Range range;
    AtomOutputArgs args;

    EWALDINE_HD PackedError operator()(int i, double valid, ReductionResult& /*reduction*/) const {
        write_atom<double>(args, args.get_charge_density(), nullptr, valid, i);
        return kNoError;
    }
};

/// Derives a basis from a device cell: the grid's, or a reduced one. An invalid cell gives `fallback`.
struct ReadCell {
    Range range;
    DeviceCell cell;
    Lattice fallback;
    bool is_reduced;
    Lattice* lattice;

    EWALDINE_HD PackedError operator()(int /*i*/, double /*valid*/, ReductionResult& /*reduction*/) const {
        const Matrix vectors = cell.load_vectors();
        *lattice = fallback;
        if (!spans_volume(vectors)) return pack_error(ErrorKind::Cell);
        if (!is_reduced && bound_strain(cell.reference, vectors) > cell.strain) return pack_error(ErrorKind::Strain);
        *lattice = Lattice(multiply(is_reduced ? compute_reduction_transform(vectors) : cell.transform, vectors));
        return kNoError;
    }
};

/// Completes the Lennard-Jones sums with their long range, and adds their energy to each charge state's.
struct CombineLennardJones {
    Range range;
    const LennardJonesSums* pair_sums;
    TailCorrection tail;
    LatticeSource lattice;
    ComputeArgs mesh_args;
    const Sums* mesh_sums;  ///< Null without a dispersion mesh.
    double weight;          ///< The sum of the states' weights.
    View state_energies;
    Sums* call_sums;

    EWALDINE_HD PackedError operator()(int /*i*/, double valid, ReductionResult& /*reduction*/) const {
        const double volume = lattice.get().volume;
        const double virial = tail.virial_integral / volume;
        LennardJonesSums sums{pair_sums->pairs, pair_sums->listed, {tail.get_energy(volume), {virial, virial, virial}}};
        if (mesh_sums != nullptr) {
            const Result mesh = assemble(mesh_args, *mesh_sums);
            sums.long_range.energy = mesh.energy;
            for (int c = 0; c < 6; ++c) sums.long_range.virial[c] = mesh.virial[symmetric_row(c)][symmetric_column(c)];
        }
        for (std::size_t state = 0; state < state_energies.count && state_energies.data != nullptr; ++state)
            store(state_energies, static_cast<std::ptrdiff_t>(state), 0, valid * sums.get_total().energy, true);
        LennardJonesSums weighted;
        weighted.pairs.add(sums.pairs, weight);
        weighted.listed.add(sums.listed, weight);
        weighted.long_range.add(sums.long_range, weight);
        call_sums->lennard_jones = weighted;
        return kNoError;
    }
};

using ElementwiseKernel = std::variant<WriteArray, CheckPoints, CheckThickness, MakeGridPoints, WriteAtomVirials,
                                       MixStates, WrapIntoSubdomain, GatherPerturbedAtoms, SumCrossTerms, CombineStates,
                                       SumCharges, StoreChargeSums, WriteUniformTerms, ReadCell, CombineLennardJones>;

}  // namespace ewaldine
