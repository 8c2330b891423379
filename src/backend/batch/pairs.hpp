// The pair term of one atom. Its pair with itself gives the self term.
#pragma once

#include "backend/batch/lanes.hpp"
#include "math/bin_runs.hpp"
#include "parameters/rounding.hpp"

namespace ewaldine::batch {

inline constexpr double kCoincidenceDistanceSquared = square(coincidence(false));

/// Calls visit(begin, end, origin) for ranges of sorted indices that cover every image within the reach of `point`.
/// `origin` is `point` minus the lattice shift of the range's image.
template <class W, class Visit>
EWALDINE_HD void for_each_run(const W& workspace, int system_index, const Vector& point, const Visit& visit) {
    const System& system = workspace.systems[system_index];
    const double reach = workspace.params.reach * system.scale;
    const Int3 bins = system.bins;
    Int3 first{};
    Int3 count{};
    Matrix step{};
    Vector corner = point;
    EWALDINE_UNROLL
    for (int a = 0; a < 3; ++a) {
        const Vector& reciprocal = system.reduced_lattice.reciprocal[a];
        const double centre = reach * bins[a] * dot(reciprocal, point);
        const double half_width = reach * bins[a] * norm(reciprocal);
        const auto low = static_cast<int>(std::floor(centre - half_width));
        const int image = floor_div(low, bins[a]);
        first[a] = low - image * bins[a];
        count[a] = static_cast<int>(std::floor(centre + half_width)) - low + 1;
        step[a] = scaled(system.reduced_lattice.vectors[a], 1 / reach);
        corner = minus(corner, scaled(step[a], image));
    }
    const int* starts = workspace.bin_starts + workspace.get_start(system_index, kBins);
    for_each_bin_run(
        bins, first, count, corner,
        [&](Vector& origin, int axis) EWALDINE_INLINE_LAMBDA { origin = minus(origin, step[axis]); },
        [&](int begin_bin, int end_bin, const Vector& origin)
            EWALDINE_INLINE_LAMBDA { visit(starts[begin_bin], starts[end_bin], origin); });
}

template <class W>
EWALDINE_HD void report_coincidences(const W& workspace, int system_index, int sorted_index) {
    for_each_run(
        workspace, system_index, workspace.get_position(sorted_index), [&](int begin, int end, const Vector& origin) {
            for (int other = begin; other < end; ++other) {
                const Vector separation = minus(workspace.get_position(other), origin);
                if (workspace.atom_indices[sorted_index] < workspace.atom_indices[other] &&
                    dot(separation, separation) < 2 * kCoincidenceDistanceSquared && workspace.charges[0][other] != 0)
                    workspace.report_error(pack_error(ErrorKind::Coincidence, workspace.atom_indices[sorted_index],
                                                      workspace.atom_indices[other]));
            }
        });
}

/// One neighbour per lane, relative to the central atom.
template <class Numbers>
struct Neighbours {
    std::array<Numbers, 3> separation;  ///< The tangent excludes the strain.
    Numbers charge;
};

/// The fixed-point unit of `square_charge_sums`. Charges are at most one, and a batch has under 2^31 atoms.
inline constexpr double kSquareChargeUnit = 0x1p-32;

/// Adds the squared charges of the chunk that starts at `atom`. Integer sums do not depend on their order.
template <class W>
EWALDINE_HD void add_square_charges(const W& workspace, int system_index, int atom) {
    double sum = 0;
    for (int k = atom; k < std::min(atom + kChunkSize, workspace.systems[system_index].atoms); ++k)
        sum += square(workspace.charges[0][workspace.get_start(system_index, kAtoms) + k]);
    atomic_add(workspace.square_charge_sums[system_index], static_cast<unsigned long long>(sum / kSquareChargeUnit));
}

/// Whether single precision's rounding of an atom's pair force may exceed its share of the tolerance. The force unit is
/// that of evenly spread atoms, which is a lower bound.
template <class W>
EWALDINE_HD bool needs_double_precision(const W& workspace, int system_index, int sorted_index) {
    const System& system = workspace.systems[system_index];
    const double mean_square_charge =
        kSquareChargeUnit * static_cast<double>(workspace.square_charge_sums[system_index]) / system.atoms;
    const double density = system.atoms * cube(workspace.params.reach * system.scale) / system.mesh.volume;
    const double error =
        kPairForceRounding * std::abs(workspace.charges[0][sorted_index]) * workspace.field_magnitudes[sorted_index];
    // Cubed, since the unit holds the density to the power 2 / 3.
    return !(cube(error) <= cube(kRoundingShare * workspace.params.tolerance * mean_square_charge) * square(density));
}

/// With lanes of floats it sums every atom. With lanes of doubles it then repeats those that need double precision, or
/// sums every atom if that is args.precision.
template <class Lanes, class W>
EWALDINE_HD void sum_pairs(const W& workspace, int system_index, int atom) {
    using Real = Lanes::Scalar;
    constexpr bool kSingle = std::is_same_v<Real, float>;
    using Pack = Lanes::Pack;
    using Numbers = MaybeDual<W::kDual, Pack>;
    const int sorted_index = workspace.get_start(system_index, kAtoms) + atom;
    if (!kSingle && workspace.args.precision == Precision::Single &&
        !needs_double_precision(workspace, system_index, sorted_index))
        return;
    const auto steepness = static_cast<Real>(workspace.params.steepness);
    std::array<std::array<Real, 3>, 3> strain{};
    Vector displacement{};
    if constexpr (W::kDual) {
        const double motion = ScaleFactors(workspace.max_magnitudes[system_index]).get_motion_scale();
        EWALDINE_UNROLL
        for (int c = 0; c < 9; ++c)
            strain[c / 3][c % 3] = static_cast<Real>(motion * workspace.systems[system_index].strain[c / 3][c % 3]);
        displacement = {workspace.displacements[0][sorted_index], workspace.displacements[1][sorted_index],
                        workspace.displacements[2][sorted_index]};
    }

    const Pack zero{};
    const Pack one = 1 - zero;
    const Pack coincidence_r2 = static_cast<Real>(kCoincidenceDistanceSquared) - zero;
    PairTermSums<Numbers> sums{};
    Pack coincident_count{};
    Pack square_fields{};
    const auto add = [&](const Neighbours<Numbers>& neighbours) EWALDINE_INLINE_LAMBDA {
        const auto& [separation, charge] = neighbours;
        std::array<Numbers, 3> d = separation;
        if constexpr (W::kDual) {
            EWALDINE_UNROLL
            for (int c = 0; c < 9; ++c) d[c % 3].tangent += separation[c / 3].value * strain[c / 3][c % 3];
        }
        // This may round differently from the queue's key.
        const Numbers unclamped_r2 = d[0] * d[0] + d[1] * d[1] + d[2] * d[2];
        const Numbers r2 = select_if_less<Lanes>(value_of(unclamped_r2), one, unclamped_r2, one - Numbers{});
        coincident_count += Lanes::select_if_less(
            value_of(r2), coincidence_r2, Lanes::select_if_less(zero, square(value_of(charge)), one, zero), zero);

        const Pack root = Lanes::select_if_less(value_of(r2), coincidence_r2, zero, Lanes::compute_rsqrt(value_of(r2)));
        const Numbers inverse = maybe_dual<W::kDual>(root, Real{-0.5} * cube(root) * tangent_of(r2));
        const auto long_range =
            horner(workspace.template get_pair_polynomial<Real>(), workspace.pair_terms, Real{2} * r2 - one);
        if constexpr (kSingle) square_fields += square(value_of(charge) * square(root));
        const Numbers potential = charge * (inverse - long_range.value);
        const Numbers force = charge * (cube(inverse) + Real{4} * long_range.slope);

        // A quintic step takes the term to zero with two derivatives.
        const Numbers fade_argument = steepness * (one - r2);
        const Numbers w = select_if_less<Lanes>(value_of(fade_argument), one, fade_argument, one - Numbers{});
        const Numbers fade = cube(w) * (w * (Real{6} * w - Real{15}) + Real{10});
        const Numbers faded_force = fade * force + steepness * (Real{60} * square(w * (one - w))) * potential;
        sums.potential += fade * potential;
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) sums.field[c] += -faded_force * d[c];
        add_outer(sums.virial, faded_force, d[0], d[1], d[2]);
    };
    typename Lanes::template Queue<Neighbours<Numbers>> queue;
    const auto add_run = [&](int begin, int end, const Vector& origin) EWALDINE_INLINE_LAMBDA {
        for (int j = begin; j < end; j += Lanes::kWidth) {
            Neighbours<Numbers> candidates{{}, load_parts<Lanes, W::kDual>(workspace.charges, j)};
            Pack r2{};
            EWALDINE_UNROLL
            for (int c = 0; c < 3; ++c) {
                const Pack separation = Lanes::load(workspace.coordinates[c] + j, origin[c]);
                candidates.separation[c] = maybe_dual<W::kDual>(
                    separation, W::kDual ? Lanes::load(workspace.displacements[c] + j, displacement[c]) : zero);
                r2 += separation * separation;
            }
            queue.push(Lanes::select_if_less(Lanes::get_indices(), static_cast<Real>(end - j) - zero, r2, one),
                       candidates, add);
        }
    };
    for_each_run(workspace, system_index, workspace.get_position(sorted_index), add_run);
    queue.drain(add);

    const auto sum_lanes = [](const Numbers& sum) EWALDINE_INLINE_LAMBDA {
        const auto total = reduce_lanes<Lanes>(sum);
        return maybe_dual<W::kDual>(static_cast<double>(value_of(total)), static_cast<double>(tangent_of(total)));
    };
    PairTermSums<typename W::Wide> total{sum_lanes(sums.potential), {}, {}};
    EWALDINE_UNROLL
    for (int c = 0; c < 3; ++c) total.field[c] = sum_lanes(sums.field[c]);
    EWALDINE_UNROLL
    for (int c = 0; c < 6; ++c) total.virial[c] = sum_lanes(sums.virial[c]);
    const bool has_coincidence = Lanes::sum(coincident_count) > 1;
    const Real square_field_sum = kSingle ? Lanes::sum(square_fields) : 0;
    if (!Lanes::is_first()) return;
    workspace.pair_sums[sorted_index] = total;
    if constexpr (kSingle) {
        const Vector field{value_of(total.field[0]), value_of(total.field[1]), value_of(total.field[2])};
        workspace.field_magnitudes[sorted_index] = std::sqrt(square_field_sum + static_cast<float>(dot(field, field)));
        if (atom % kChunkSize == 0) add_square_charges(workspace, system_index, atom);
    }
    if (has_coincidence && workspace.charges[0][sorted_index] != 0)
        report_coincidences(workspace, system_index, sorted_index);
}

}  // namespace ewaldine::batch
