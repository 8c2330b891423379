// The input and output of each FFT stage. A back end only computes forward transforms of a tile of complex lines.
// It calls read(line, point) for each point, then write(line, k, at) for each k < output_count; at(k) returns mode k.
#pragma once

#include <cmath>

#include "backend/batch/workspace.hpp"

namespace ewaldine::batch {

/// A range of one system's lines along an axis.
struct Tile {
    template <class W>
    EWALDINE_HD Tile(const W& workspace, int axis, int tile) {
        const auto tiles = get_tile_extent(axis);
        system = workspace.find_system(tiles, tile);
        points = workspace.systems[system].grid[axis];
        first = (tile - workspace.get_start(system, tiles)) * get_lines_per_tile(points);
        lines = std::min(get_lines_per_tile(points), workspace.systems[system].get_line_count(axis, W::kParts) - first);
    }

    int system;
    int points;
    int first;
    int lines;
};

/// The transform along x or y. The inverse is the forward transform between two conjugations.
template <int kAlong, bool kForward>
class SpectrumLines {
public:
    static constexpr int kAxis = kAlong;

    template <class W>
    EWALDINE_HD SpectrumLines(const W& workspace, const Tile& tile)
        : output_count(tile.points),
          spectrum_(workspace.get_spectrum(tile.system)),
          row_(W::kParts * workspace.systems[tile.system].get_mode_count_z()),
          stride_(row_.value * (kAxis == 0 ? workspace.systems[tile.system].grid[1] : 1)) {}

    [[nodiscard]] EWALDINE_HD Complex<double> read(int line, int point) const {
        return conjugate_if_inverse(get_mode(line, point));
    }
    template <class At>
    EWALDINE_HD void write(int line, int k, const At& at) const {
        get_mode(line, k) = conjugate_if_inverse(at(k));
    }

    int output_count;

private:
    static EWALDINE_HD Complex<double> conjugate_if_inverse(Complex<double> a) {
        return {a.re, kForward ? a.im : -a.im};
    }
    [[nodiscard]] EWALDINE_HD Complex<double>& get_mode(int line, int point) const {
        return spectrum_[line + (point + (kAxis == 0 ? 0 : row_.quotient(line) * (output_count - 1))) * stride_];
    }

    Complex<double>* spectrum_;
    Divisor row_;
    int stride_;
};

/// Along z, a line's real and imaginary parts are two rows: a value and its tangent, or else two adjacent rows.
template <class W>
class RowPairs {
public:
    static constexpr int kAxis = 2;

protected:
    EWALDINE_HD RowPairs(const W& workspace, const Tile& tile)
        : points_(tile.points),
          half_(workspace.systems[tile.system].get_mode_count_z()),
          padded_(tile.points + workspace.params.width),
          origin_(workspace.get_start(tile.system, kPoints)),
          rows_(workspace.systems[tile.system].grid[0] * workspace.systems[tile.system].grid[1]),
          spectrum_(workspace.get_spectrum(tile.system)) {}

    /// With an odd row count, the last line has no second row.
    [[nodiscard]] EWALDINE_HD bool has_row(int line, int row) const {
        return W::kDual || row == 0 || 2 * line + 1 < rows_;
    }
    template <class T>
    [[nodiscard]] EWALDINE_HD T* get_row(const std::array<T*, 2>& parts, int line, int row) const {
        return parts[W::kDual ? row : 0] + origin_ + (W::kDual ? line : 2 * line + row) * padded_;
    }
    [[nodiscard]] EWALDINE_HD Complex<double>& get_mode(int line, int row, int k) const {
        return spectrum_[(2 * line + row) * half_ + k];
    }

    int points_;
    int half_;
    int padded_;
    int origin_;
    int rows_;
    Complex<double>* spectrum_;
};

/// The fraction bits of the fixed-point sums. Each term is at most one, so no sum can overflow.
EWALDINE_HD int get_fraction_bits(const System& system) { return 60 - std::ilogb(static_cast<double>(system.atoms)); }

/// The forward transform along z, from the spread charges to each row's half spectrum.
template <class W, bool kFixedPoint>
class ChargeLines : public RowPairs<W> {
    using Sum = std::conditional_t<kFixedPoint, long long, double>;

public:
    EWALDINE_HD ChargeLines(const W& workspace, const Tile& tile)
        : RowPairs<W>(workspace, tile), output_count(this->half_), end_(tile.points + workspace.params.order - 1) {
        if constexpr (kFixedPoint) {
            sums_ = workspace.sums;
            unit_ = std::ldexp(1.0, -get_fraction_bits(workspace.systems[tile.system]));
        } else {
            sums_ = workspace.grids;
        }
    }

    [[nodiscard]] EWALDINE_HD Complex<double> read(int line, int point) const {
        const bool paired = this->has_row(line, 1);
        const Sum* first = this->get_row(sums_, line, 0);
        const Sum* second = paired ? this->get_row(sums_, line, 1) : first;
        Sum re = first[point];
        Sum im = second[point];
        // Folds the row's padding onto its periodic images.
        EWALDINE_KEEP_ROLLED
        for (int image = point + this->points_; image < end_; image += this->points_) {
            re += first[image];
            im += second[image];
        }
        return {unit_ * static_cast<double>(re), paired ? unit_ * static_cast<double>(im) : 0};
    }

    template <class At>
    EWALDINE_HD void write(int line, int k, const At& at) const {
        const Complex<double> a = at(k);
        const Complex<double> b = at(k == 0 ? 0 : this->points_ - k);
        this->get_mode(line, 0, k) = {0.5 * (a.re + b.re), 0.5 * (a.im - b.im)};
        if (this->has_row(line, 1)) this->get_mode(line, 1, k) = {0.5 * (a.im + b.im), 0.5 * (b.re - a.re)};
    }

    int output_count;

private:
    int end_;
    std::array<Sum*, 2> sums_{};
    double unit_ = 1;
};

/// The inverse transform along z, from each row's half spectrum to the potential and its padding.
template <class W>
class PotentialLines : public RowPairs<W> {
public:
    EWALDINE_HD PotentialLines(const W& workspace, const Tile& tile)
        : RowPairs<W>(workspace, tile), output_count(tile.points), grids_(workspace.grids) {}

    [[nodiscard]] EWALDINE_HD Complex<double> read(int line, int point) const {
        const bool mirrored = point >= this->half_;
        const int k = mirrored ? this->points_ - point : point;
        const Complex<double> a = this->get_mode(line, 0, k);
        const Complex<double> b = this->has_row(line, 1) ? this->get_mode(line, 1, k) : Complex<double>{};
        return mirrored ? Complex<double>{a.re + b.im, a.im - b.re} : Complex<double>{a.re - b.im, -a.im - b.re};
    }

    template <class At>
    EWALDINE_HD void write(int line, int k, const At& at) const {
        const Complex<double> value = at(k);
        EWALDINE_KEEP_ROLLED
        for (int image = k; image < this->padded_; image += this->points_) {
            this->get_row(grids_, line, 0)[image] = value.re;
            if (this->has_row(line, 1)) this->get_row(grids_, line, 1)[image] = -value.im;
        }
    }

    int output_count;

private:
    std::array<double*, 2> grids_;
};

}  // namespace ewaldine::batch
