// The CPU's decomposition of the grid.
//
// A column is a rectangle of cells in x and y that spans all of z. It is one thread's task, and has a private
// buffer, halo included. A column is split into slices so thin that one row of a slice, halo included, is one or a
// few whole vectors. The stencil's loads and stores are then all aligned, and a slice stays in the first-level cache.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/portable.hpp"

namespace ewaldine::cpu {

/// The points in one row of a slice: the window and at least two more, in whole vectors or half of one.
constexpr int get_row_width(int order, int lanes) { return round_up(order + 2, std::min(lanes, 8)); }

/// An atom, sorted by column and slice.
template <class Real>
struct MeshAtom {
    std::array<Real, 3> offset;  ///< From the centre of its cell.
    Real charge;
    std::int32_t id;
    std::int32_t packed_cell;  ///< slice() << 16 | cell().

    /// Within its slice: (x * slice_rows + y) * 16 + z.
    [[nodiscard]] int cell() const { return packed_cell & 0xFFFF; }
    /// Within its column.
    [[nodiscard]] int slice() const { return packed_cell >> 16; }
};

inline constexpr int kCellZBits = 4;
inline constexpr int kMaxColumnCells = 16;

struct Tiling {
    Tiling(const Int3& points, int window_order, int vector_lanes)
        : grid(points), order(window_order), width(get_row_width(order, vector_lanes)) {
        // Enough columns to occupy many threads, but wide enough that the halo does not dominate.
        for (int a = 0; a < 2; ++a)
            cells[a] = std::clamp(ceil_div(grid[a], 12), std::min(order - 1, 8), kMaxColumnCells);
        cells[2] = width - order + 1;
        for (int a = 0; a < 3; ++a) {
            tiles[a] = ceil_div(grid[a], cells[a]);
            if (a < 2) cells[a] = ceil_div(grid[a], tiles[a]);
        }
        // A vector may hold two rows, starting from an even one, so the last stencil needs padding.
        slice_rows = round_up(span(1) + 1, 2);
        row_length = std::max(round_up(used_row_length(), 8), round_up(grid[2], vector_lanes));
    }

    Int3 grid;
    int order;
    int width;
    Int3 cells{};  ///< In one slice.
    Int3 tiles{};  ///< Slices along each axis.
    int slice_rows = 0;
    /// The length of a row along z, halo included, in a column's buffer and in the grid.
    int row_length = 0;

    /// The grid points that a slice touches along x or y.
    [[nodiscard]] int span(int axis) const { return cells[axis] + order - 1; }
    /// The points of a row that slices touch.
    [[nodiscard]] int used_row_length() const { return tiles[2] * cells[2] + order - 1; }
    /// Returns the column's part of `slice_starts`: each slice's first atom index, followed by the column's end.
    template <class Int>
    [[nodiscard]] Int* get_slice_starts(Int* slice_starts, std::ptrdiff_t column) const {
        return slice_starts + column * round_up(tiles[2] + 1, 16);
    }
    [[nodiscard]] bool is_empty(const int* slice_starts, int column) const {
        return get_slice_starts(slice_starts, column)[0] == get_slice_starts(slice_starts, column)[tiles[2]];
    }
    [[nodiscard]] int columns() const { return tiles[0] * tiles[1]; }
    [[nodiscard]] std::size_t slice_size() const { return round_up(span(0) * slice_rows * width, 16); }
    [[nodiscard]] std::size_t column_size() const { return static_cast<std::size_t>(span(0)) * span(1) * row_length; }
    [[nodiscard]] std::size_t plane_size() const {
        return round_up<std::size_t>(std::size_t{1} * grid[1] * row_length, 16);
    }
};

}  // namespace ewaldine::cpu
