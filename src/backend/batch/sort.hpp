// Selects each system's cutoff, grid and bins, and sorts the atoms so that the pair term reads neighbours contiguously.
// The sort is a parallel counting sort, whose stages are called once per atom: BinAtoms counts the atoms of each bin,
// the executor scans the counts, ListAtoms groups the atoms by bin, and ScatterSortedAtoms ranks them within each bin.
// Input: the positions, charges, system indices and direction in BatchArgs.
// Output: the workspace's atom_indices, coordinates, charges and displacements, ordered by system, bin (z fastest) and
// atom index. Bin b occupies [bin_starts[b], bin_starts[b + 1]).
#pragma once

#include "backend/batch/workspace.hpp"

namespace ewaldine::batch {

/// Returns the atom's system. Reports an index that is out of range, and returns 0 for it.
template <class W>
EWALDINE_HD int get_system_index(const W& workspace, int atom) {
    if (workspace.args.batch.systems.data == nullptr) return 0;
    const std::int64_t system = load_index(workspace.args.batch.systems, atom);
    if (system >= 0 && system < workspace.args.systems) return static_cast<int>(system);
    workspace.report_error(pack_error(ErrorKind::System, atom, workspace.args.systems));
    return 0;
}

struct CountAtoms {
    template <class W>
    EWALDINE_HD void operator()(const W& workspace, int atom) const {
        const int system = get_system_index(workspace, atom);
        if (workspace.args.systems > 1) atomic_add(workspace.atom_counts[system], 1);
    }
};

/// Selects a quantised cutoff, and the smallest grid that resolves it.
EWALDINE_HD void choose_grid(const BatchKernelParams& params, System& system) {
    // Offsets the quantisation, so that cells with round lengths do not fall on a boundary between two cutoffs.
    constexpr double kPhase = 0.318;
    const Matrix& vectors = system.mesh.vectors;
    const Vector lengths{norm(vectors[0]), norm(vectors[1]), norm(vectors[2])};
    const double step_ratio = std::exp2(1 / kCutoffStepsPerOctave);
    const double target_cutoff = params.spacings_per_cutoff * std::cbrt(system.mesh.volume / system.atoms);
    double& cutoff = system.scale;
    cutoff = std::exp2((std::ceil(kCutoffStepsPerOctave * std::log2(target_cutoff) - kPhase) + kPhase) /
                       kCutoffStepsPerOctave);
    for (;; cutoff *= step_ratio) {
        double max_spacing_ratio = 0;
        bool fits = true;
        for (int a = 0; a < 3; ++a) {
            const double min_points = lengths[a] * params.points_per_cutoff / cutoff;
            int power = 1;
            while (7 * power < min_points && power < kLargestPower) power *= 2;
            const int multiple = static_cast<int>(std::clamp(std::ceil(min_points / power), 4.0, 7.0));
            system.grid[a] = multiple * power;
            system.factor_offsets[a] = params.factor_offsets[multiple - 4];
            system.factor_stride[a] = kLargestPower / power;
            fits &= min_points <= kMaxBatchAxis;
            max_spacing_ratio = std::fmax(max_spacing_ratio, min_points / system.grid[a]);
        }
        const auto [nx, ny, nz] = system.grid;
        if (!fits ||
            1.0 * nx * ny * (nz + params.width) > params.points_per_atom * system.atoms + params.points_per_system)
            continue;
        for (int step = 0; step < kMaxCutoffStepsDown && (max_spacing_ratio *= step_ratio) <= 1; ++step)
            cutoff /= step_ratio;
        return;
    }
}

/// Fills the System at `system_index`, and returns its extents.
template <class W>
EWALDINE_HD Extents plan_system(const W& workspace, int system_index) {
    const BatchKernelParams& params = workspace.params;
    System system{};
    system.atoms = workspace.args.systems > 1 ? workspace.atom_counts[system_index] : workspace.args.atoms;
    const Matrix cell = load_matrix(workspace.args.batch.cells, system_index);
    if (system.atoms == 0 || !spans_volume(cell)) {
        if (system.atoms > 0) workspace.report_error(pack_error(ErrorKind::SystemCell, system_index));
        workspace.systems[system_index] = {};
        return {};
    }
    // A hexagonal cell has several reduced bases. The slack keeps small changes from switching between them.
    system.reduced_lattice = Lattice(multiply(compute_reduction_transform(cell, 0.0137), cell));
    const Lattice input_lattice(cell);
    const Matrix change = load_matrix(workspace.args.direction.cells, system_index);
    for (int c = 0; c < 3; ++c) {
        const Matrix& inverse = input_lattice.reciprocal;
        system.strain[c] = combine({inverse[0][c], inverse[1][c], inverse[2][c]}, change);
    }
    if (params.grid[0] == 0) {
        system.mesh = system.reduced_lattice;
        choose_grid(params, system);
    } else {
        system.mesh = input_lattice;
        system.scale = 1;
        system.grid = params.grid;
        system.factor_offsets = {params.factor_offsets[0], params.factor_offsets[1], params.factor_offsets[2]};
        system.factor_stride = {1, 1, 1};
    }

    double images = 1;
    for (int a = 0; a < 3; ++a) {
        const double height_in_reaches = system.reduced_lattice.height(a) / (params.reach * system.scale);
        images *= 1 + 2 / height_in_reaches;
        // Bins along z are read as one run, so they may be thin.
        system.bins[a] = static_cast<int>(std::clamp(height_in_reaches * (a == 2 ? 4 : 1.8), 1.0, 1024.0));
    }
    auto& [mx, my, mz] = system.bins;
    while (mx * my * mz > system.atoms) (mz >= std::max(mx, my) ? mz : my >= mx ? my : mx) /= 2;
    if (!(images <= kMaxImages)) workspace.report_error(pack_error(ErrorKind::SystemImages, system_index));
    workspace.systems[system_index] = system;

    const auto [nx, ny, nz] = system.grid;
    Extents extents{{system.atoms, mx * my * mz, round_up(nx * ny * (nz + params.width), 2),
                     ceil_div(system.atoms, +kChunkSize), ceil_div(nx * ny, +kChunkSize)}};
    for (int a = 0; a < 3; ++a)
        extents.of[kTiles + a] = ceil_div(system.get_line_count(a, W::kParts), get_lines_per_tile(system.grid[a]));
    return extents;
}

/// The atom's displacement along the direction, excluding the affine displacement of the strain.
EWALDINE_HD Vector get_displacement(const BatchArgs& args, const System& system, int atom, const Vector& position) {
    const Vector total_displacement =
        args.direction.positions.data != nullptr ? load_vector(args.direction.positions, atom) : Vector{};
    return minus(total_displacement, combine(position, system.strain));
}

EWALDINE_HD double get_charge_tangent(const BatchArgs& args, int atom) {
    return args.direction.charges.data != nullptr ? load(args.direction.charges, atom) : 0;
}

EWALDINE_HD Vector get_wrapped_fraction(const System& system, const Vector& position) {
    const Vector s = system.reduced_lattice.fractional(position);
    return {s[0] - std::floor(s[0]), s[1] - std::floor(s[1]), s[2] - std::floor(s[2])};
}

/// Validates an atom, counts it in its bin, and updates its system's MaxMagnitudes.
struct BinAtoms {
    template <class W>
    EWALDINE_HD void operator()(const W& workspace, int atom) const {
        const int system_index = get_system_index(workspace, atom);
        const System& system = workspace.systems[system_index];
        const Vector position = load_vector(workspace.args.batch.positions, atom);
        const double charge = load(workspace.args.batch.charges, atom);
        const PackedError error = get_atom_error(atom, is_usable_position(system.reduced_lattice.fractional(position)),
                                                 is_usable_charge(charge));
        workspace.report_error(error);
        if (error != kNoError || system.atoms == 0) return;

        const Vector s = get_wrapped_fraction(system, position);
        int bin = 0;
        for (int a = 0; a < 3; ++a)
            bin = bin * system.bins[a] + std::min(static_cast<int>(s[a] * system.bins[a]), system.bins[a] - 1);
        workspace.bins[atom] = bin += workspace.get_start(system_index, kBins);
        workspace.bin_offsets[atom] = atomic_add(workspace.bin_starts[bin], 1);

        Vector magnitudes{std::abs(charge), std::abs(get_charge_tangent(workspace.args, atom)), 0};
        if constexpr (W::kDual) {
            const Vector displacement =
                system.mesh.fractional(get_displacement(workspace.args, system, atom, position));
            for (int a = 0; a < 3; ++a)
                magnitudes[2] += std::abs(displacement[a]) * system.grid[a] + norm(system.strain[a]);
        }
        // Non-negative doubles compare like their bit patterns, with NaN the largest.
        MaxMagnitudes bits{};
        memcpy(&bits, &magnitudes, sizeof bits);
        for (int k = 0; k < (W::kDual ? 3 : 1); ++k) atomic_max(workspace.max_magnitudes[system_index][k], bits[k]);
    }
};

/// Groups the atom indices by bin. Requires the scanned bin counts.
struct ListAtoms {
    template <class W>
    EWALDINE_HD void operator()(const W& workspace, int atom) const {
        if (!workspace.has_input_error())
            workspace.unordered_atoms[workspace.bin_starts[workspace.bins[atom]] + workspace.bin_offsets[atom]] = atom;
    }
};

/// Orders each bin by atom index, so that no summation order depends on thread timing.
struct ScatterSortedAtoms {
    template <class W>
    EWALDINE_HD void operator()(const W& workspace, int atom) const {
        if (workspace.has_input_error()) return;
        const int first = workspace.bin_starts[workspace.bins[atom]];
        int sorted_index = first;
        for (int k = first, end = workspace.bin_starts[workspace.bins[atom] + 1]; k < end; ++k)
            sorted_index += workspace.unordered_atoms[k] < atom ? 1 : 0;

        const int system_index = get_system_index(workspace, atom);
        const System& system = workspace.systems[system_index];
        const ScaleFactors scale_factors(workspace.max_magnitudes[system_index]);
        const double per_reach = 1 / (workspace.params.reach * system.scale);
        const Vector position = load_vector(workspace.args.batch.positions, atom);
        const Vector wrapped = system.reduced_lattice.cartesian(get_wrapped_fraction(system, position));
        workspace.atom_indices[sorted_index] = atom;
        workspace.charges[0][sorted_index] = scale_factors.per_charge * load(workspace.args.batch.charges, atom);
        for (int c = 0; c < 3; ++c) workspace.coordinates[c][sorted_index] = per_reach * wrapped[c];
        if constexpr (W::kDual) {
            const Vector displacement = scaled(get_displacement(workspace.args, system, atom, position),
                                               per_reach * scale_factors.get_motion_scale());
            workspace.charges[1][sorted_index] = scale_factors.per_change * get_charge_tangent(workspace.args, atom);
            for (int c = 0; c < 3; ++c) workspace.displacements[c][sorted_index] = displacement[c];
        }
    }
};

}  // namespace ewaldine::batch
