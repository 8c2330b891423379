// Combines the pair and mesh terms into the caller's outputs.
#pragma once

#include "backend/batch/mesh.hpp"
#include "backend/batch/sort.hpp"

namespace ewaldine::batch {

/// Stores `x`, or its tangent if it is a dual number. Does nothing if `view` is absent.
template <class Wide>
EWALDINE_HD void write_output(const View& view, int row, int component, const Wide& x) {
    if (view.data != nullptr) store(view, row, component, kIsDual<Wide> ? tangent_of(x) : value_of(x), false);
}

/// Writes an atom's force and potential. Returns its contribution to the system's totals, in the first lane.
template <class Lanes, class W>
EWALDINE_HD Totals<typename W::Wide> finish_atom(const W& workspace, int system_index, int atom) {
    using Wide = W::Wide;
    const int sorted_index = workspace.get_start(system_index, kAtoms) + atom;
    const auto mesh = gather_atom<Lanes>(workspace, system_index, sorted_index);
    if (!Lanes::is_first()) return {};

    const BatchArgs& args = workspace.args;
    const System& system = workspace.systems[system_index];
    const ScaleFactors scale_factors(workspace.max_magnitudes[system_index]);
    const auto& pair_sums = workspace.pair_sums[sorted_index];
    const double per_reach = 1 / (workspace.params.reach * system.scale);
    const double constant = args.coulomb_constant * per_reach;
    const auto reciprocal = get_strained_reciprocal<W::kDual>(system.mesh, system.strain);
    const int atom_index = workspace.atom_indices[sorted_index];
    const Wide charge =
        maybe_dual<W::kDual>(load(args.batch.charges, atom_index), get_charge_tangent(args, atom_index));

    const Wide potential = constant * (scale_factors.restore(mesh[0]) + scale_factors.restore(pair_sums.potential));
    write_output(args.outputs.potentials, atom_index, 0, potential);
    Totals<Wide> totals{0.5 * charge * potential, {}, {}};
    EWALDINE_UNROLL
    for (int c = 0; c < 6; ++c) totals.virial[c] = 0.5 * constant * charge * scale_factors.restore(pair_sums.virial[c]);
    const bool has_displacement = W::kDual && args.direction.positions.data != nullptr;
    EWALDINE_UNROLL
    for (int c = 0; c < 3; ++c) {
        Wide field = per_reach * scale_factors.restore(pair_sums.field[c]);
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a)
            field += -1.0 * system.grid[a] * scale_factors.restore(mesh[1 + a]) * reciprocal[a][c];
        const Wide force = constant * charge * field;
        write_output(args.outputs.forces, atom_index, c, force);
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a) {
            const double change = has_displacement ? load(args.direction.positions, atom_index, a) : 0;
            totals.moments[a][c] = maybe_dual<W::kDual>(load(args.batch.positions, atom_index, a), change) * force;
        }
    }
    return totals;
}

template <class W>
EWALDINE_HD void finish_system(const W& workspace, int system_index, const Totals<typename W::Wide>& atoms,
                               const Totals<typename W::Wide>& mode_totals) {
    using Wide = W::Wide;
    const BatchArgs& args = workspace.args;
    const System& system = workspace.systems[system_index];
    std::array<std::array<Wide, 3>, 3> virial{};
    std::array<std::array<Wide, 3>, 3> inverse{};
    if (system.atoms > 0) {
        const double constant = args.coulomb_constant / (workspace.params.reach * system.scale);
        const double wave_scale = square(2 * kPi * workspace.params.length * system.scale);
        const auto b = get_strained_reciprocal<W::kDual>(system.mesh, system.strain);
        for (int c = 0; c < 6; ++c) {
            const int row = symmetric_row(c);
            const int column = symmetric_column(c);
            Wide sum = c < 3 ? mode_totals.energy : Wide{};
            for (int k = 0; k < 6; ++k) {
                const auto& u = b[symmetric_row(k)];
                const auto& v = b[symmetric_column(k)];
                sum +=
                    (k < 3 ? 0.5 : 1) * wave_scale * mode_totals.virial[k] * (u[row] * v[column] + v[row] * u[column]);
            }
            virial[row][column] = virial[column][row] = atoms.virial[c] + constant * sum;
        }
        inverse =
            get_strained_reciprocal<W::kDual>(Lattice(load_matrix(args.batch.cells, system_index)), system.strain);
    }
    write_output(args.outputs.energies, system_index, 0, atoms.energy);
    for (int c = 0; c < 9; ++c) {
        // The cell gradient is at fixed positions, so it excludes the atoms' contribution to the virial.
        Wide gradient{};
        for (int k = 0; k < 3; ++k) gradient += inverse[c / 3][k] * (atoms.moments[k][c % 3] - virial[k][c % 3]);
        write_output(args.outputs.virials, system_index, c, virial[c / 3][c % 3]);
        write_output(args.outputs.cell_gradients, system_index, c, gradient);
    }
}

}  // namespace ewaldine::batch
