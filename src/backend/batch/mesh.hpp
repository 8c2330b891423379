// The mesh term, except for its FFT. Values and tangents have separate grids.
#pragma once

#include "backend/batch/lanes.hpp"
#include "math/influence.hpp"
#include "math/window.hpp"

namespace ewaldine::batch {

/// The first grid point of an atom along an axis, and its offset.
template <class W>
EWALDINE_HD std::pair<int, typename W::Wide> locate_stencil(const W& workspace, const System& system, int sorted_index,
                                                            int axis) {
    const int points = system.grid[axis];
    const Vector reciprocal = scaled(system.mesh.reciprocal[axis], workspace.params.reach * system.scale);
    const double s = dot(reciprocal, workspace.get_position(sorted_index));
    const double u = (s - std::floor(s)) * points;
    const int first = std::min(static_cast<int>(u), points - 1);
    double displacement = 0;
    for (int c = 0; c < 3 && W::kDual; ++c)
        displacement += points * reciprocal[c] * workspace.displacements[c][sorted_index];
    return {first, maybe_dual<W::kDual>(u - first - 0.5, displacement)};
}

/// An atom's weights, with one point of each axis in each lane.
template <class Lanes, class W>
struct Stencil {
    using Numbers = MaybeDual<W::kDual, typename Lanes::Pack>;

    struct Coefficients {
        const double* table;
        EWALDINE_HD auto operator[](int term) const { return Lanes::load(table + term * kMaxOrder); }
    };

    EWALDINE_HD Stencil(const W& workspace, int system_index, int sorted_index)
        : grid(workspace.systems[system_index].grid),
          order(workspace.params.order),
          origin(workspace.get_start(system_index, kPoints)) {
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a) {
            const auto [point, offset] = locate_stencil(workspace, workspace.systems[system_index], sorted_index, a);
            first[a] = point;
            weights[a] = horner(Coefficients{workspace.table}, get_window_term_count(order), offset - Numbers{});
        }
    }

    /// Calls visit(j, point) along x or y.
    template <class Visit>
    EWALDINE_HD void for_each_point(int axis, const Visit& visit) const {
        for (int j = 0, point = first[axis]; j < order; ++j, point = point + 1 == grid[axis] ? 0 : point + 1)
            visit(j, point);
    }

    /// The index of the stencil's first point in row (x, y). Along z it extends into the padding and does not wrap.
    [[nodiscard]] EWALDINE_HD int get_row_start(int x, int y) const {
        return origin + (x * grid[1] + y) * (grid[2] + Lanes::kWidth) + first[2];
    }

    Int3 grid;
    int order;
    int origin;
    Int3 first;
    std::array<ValueAndSlope<Numbers>, 3> weights;
};

/// Calls add(point, values) for the stencil's rows in the planes from `low` up to `high`.
template <class Lanes, class W, class Add>
EWALDINE_HD void spread_atom(const W& workspace, int system_index, int atom, int low, int high, const Add& add) {
    const int sorted_index = workspace.get_start(system_index, kAtoms) + atom;
    const Stencil<Lanes, W> stencil(workspace, system_index, sorted_index);
    const auto row = workspace.get_charge(sorted_index) * stencil.weights[2].value;
    stencil.for_each_point(0, [&](int i, int x) EWALDINE_INLINE_LAMBDA {
        if (x < low || x >= high) return;
        const auto plane = get_lane<Lanes>(stencil.weights[0].value, i) * row;
        stencil.for_each_point(1, [&](int j, int y) EWALDINE_INLINE_LAMBDA {
            add(stencil.get_row_start(x, y), get_lane<Lanes>(stencil.weights[1].value, j) * plane);
        });
    });
}

/// The potential at an atom, and its slopes along the grid's axes.
template <class Lanes, class W>
EWALDINE_HD std::array<typename W::Wide, 4> gather_atom(const W& workspace, int system_index, int sorted_index) {
    using Numbers = Stencil<Lanes, W>::Numbers;
    const Stencil<Lanes, W> stencil(workspace, system_index, sorted_index);
    const auto& weights = stencil.weights;
    Numbers sum{};
    Numbers along_x{};
    Numbers along_y{};
    stencil.for_each_point(0, [&](int i, int x) EWALDINE_INLINE_LAMBDA {
        ValueAndSlope<Numbers> plane{};
        stencil.for_each_point(1, [&](int j, int y) EWALDINE_INLINE_LAMBDA {
            const Numbers row = load_parts<Lanes, W::kDual>(workspace.grids, stencil.get_row_start(x, y));
            plane.value += get_lane<Lanes>(weights[1].value, j) * row;
            plane.slope += get_lane<Lanes>(weights[1].slope, j) * row;
        });
        const auto weight = get_lane<Lanes>(weights[0].value, i);
        sum += weight * plane.value;
        along_x += get_lane<Lanes>(weights[0].slope, i) * plane.value;
        along_y += weight * plane.slope;
    });
    return {reduce_lanes<Lanes>(sum * weights[2].value), reduce_lanes<Lanes>(along_x * weights[2].value),
            reduce_lanes<Lanes>(along_y * weights[2].value), reduce_lanes<Lanes>(sum * weights[2].slope)};
}

/// Multiplies the spectrum by the influence function. The zero mode holds the neutralising background.
template <class W>
class LineSolver {
public:
    using Number = W::Wide;

    EWALDINE_HD LineSolver(const W& workspace, int system_index)
        : workspace_(workspace),
          system_(workspace.systems[system_index]),
          spectrum_(workspace.get_spectrum(system_index)),
          scale_factors_(workspace.max_magnitudes[system_index]),
          split_{workspace.table + workspace.params.fourier_offset, workspace.params.fourier_intervals,
                 workspace.params.fourier_end} {
        const Matrix& strain = system_.strain;
        const double length = workspace.params.length * system_.scale;
        const auto b = get_strained_reciprocal<W::kDual>(system_.mesh, strain, scale_factors_.get_motion_scale());
        EWALDINE_UNROLL
        for (int c = 0; c < 6; ++c) {
            const auto& u = b[symmetric_row(c)];
            const auto& v = b[symmetric_column(c)];
            metric_[c] = (c < 3 ? 1 : 2) * square(2 * kPi * length) * (u[0] * v[0] + u[1] * v[1] + u[2] * v[2]);
        }
        // Potentials are in units of 1 / reach, as in the pair term.
        const double reach = workspace.params.reach * system_.scale;
        const auto density = reach / system_.mesh.volume *
                             maybe_dual<W::kDual>(1.0, -scale_factors_.get_motion_scale() *
                                                           (strain[0][0] + strain[1][1] + strain[2][2]));
        prefactor_ = 4 * kPi * square(length) * density;
        background_ = workspace.params.zero_mode * square(system_.scale) * density;
    }

    /// Processes modes first, first + step, ... of a line along z, and returns their energy and virial.
    EWALDINE_HD Totals<Number> operator()(int line, int first = 0, int step = 1) const {
        const auto [nx, ny, nz] = system_.grid;
        const int x = line / ny;
        const int y = line - x * ny;
        const int half = system_.get_mode_count_z();
        Complex<double>* values = spectrum_ + line * W::kParts * half;
        Complex<double>* tangents = values + (W::kDual ? half : 0);
        const double xy_factor = get_window_factor(0, x) * get_window_factor(1, y);
        Number energy{};
        Symmetric<Number> virial{};
        for (int z = first; z < half; z += step) {
            const Symmetric<double> frequencies = frequency_tensor<double>({x, nx}, {y, ny}, {z, nz});
            const Number x2 = contract(metric_, frequencies);
            const ValueAndSlope<Number> influence =
                value_of(x2) > 0 ? radial_influence(split_, false, prefactor_, x2, xy_factor * get_window_factor(2, z))
                                 : ValueAndSlope<Number>{background_, {}};
            const Number re = maybe_dual<W::kDual>(values[z].re, tangents[z].re);
            const Number im = maybe_dual<W::kDual>(values[z].im, tangents[z].im);
            const Number power = 0.5 * get_mode_multiplicity(z, nz) * (re * re + im * im);
            energy += influence.value * power;
            EWALDINE_UNROLL
            for (int c = 0; c < 6; ++c) virial[c] += frequencies[c] * (influence.slope * power);

            const Number u = influence.value * re;
            const Number v = influence.value * im;
            values[z] = {value_of(u), value_of(v)};
            if constexpr (W::kDual) tangents[z] = {tangent_of(u), tangent_of(v)};
        }
        Totals<Number> totals{scale_factors_.charge * scale_factors_.restore(energy), {}, {}};
        EWALDINE_UNROLL
        for (int c = 0; c < 6; ++c) totals.virial[c] = scale_factors_.charge * scale_factors_.restore(virial[c]);
        return totals;
    }

private:
    [[nodiscard]] EWALDINE_HD double get_window_factor(int axis, int frequency) const {
        return workspace_.table[system_.factor_offsets[axis] + frequency * system_.factor_stride[axis]];
    }

    const W& workspace_;
    const System& system_;
    Complex<double>* spectrum_;
    ScaleFactors scale_factors_;
    FourierPolynomials<double> split_;
    Symmetric<Number> metric_;
    Number prefactor_;
    Number background_;
};

}  // namespace ewaldine::batch
