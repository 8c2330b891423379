// Input errors that kernels detect. They are reduced with min, so the reported one does not depend on thread timing.
#pragma once

#include <bit>
#include <cstdint>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "core/portable.hpp"

namespace ewaldine {

using PackedError = unsigned long long;  // The type of CUDA's 64-bit atomicMin.

inline constexpr PackedError kNoError = ~PackedError{0};

enum class ErrorKind : PackedError {
    StaleGraph,
    Cell,
    Strain,
    System,
    SystemCell,
    SystemImages,
    Position,
    Charge,
    Probe,
    Thickness,
    Perturbation,
    Box,
    Coincidence,
    Overlap
};

/// Packs `kind` into the top 4 bits, followed by `atom` and `other` in 30 bits each.
EWALDINE_HD PackedError pack_error(ErrorKind kind, int atom = 0, int other = 0) {
    return static_cast<PackedError>(kind) << 60 | static_cast<PackedError>(atom) << 30 |
           static_cast<PackedError>(other);
}

/// Packs both lengths, which are not negative, as floats without their sign and last bit.
EWALDINE_HD PackedError pack_thickness_error(double extent, double thickness) {
    const auto pack_length = [](double length) { return std::bit_cast<int>(static_cast<float>(length)) >> 1; };
    return pack_error(ErrorKind::Thickness, pack_length(extent), pack_length(thickness));
}

/// Two atoms with a Lennard-Jones term are at the same point.
EWALDINE_HD PackedError pack_overlap_error(int one, int other) {
    return pack_error(ErrorKind::Overlap, one < other ? one : other, one < other ? other : one);
}

/// Returns the error for an invalid position or charge, or kNoError.
EWALDINE_HD PackedError get_atom_error(int atom, bool position_is_usable, bool charge_is_usable) {
    if (position_is_usable && charge_is_usable) return kNoError;
    return pack_error(position_is_usable ? ErrorKind::Charge : ErrorKind::Position, atom);
}

/// Throws the Error that `error` encodes, unless it is kNoError.
inline void throw_if_error(PackedError error) {
    if (error == kNoError) return;
    constexpr PackedError kMask = (PackedError{1} << 30) - 1;
    const auto kind = static_cast<ErrorKind>(error >> 60);
    const PackedError atom = error >> 30 & kMask;
    require(kind != ErrorKind::StaleGraph,
            "a CUDA graph was replayed after the plan's grid, parameters, exclusions, perturbed atoms or cell had "
            "changed; capture it again, and pass device_cell if only the cell changes");
    require(kind != ErrorKind::Cell, "device_cell is flat or not finite");
    require(kind != ErrorKind::Strain,
            "device_cell is strained past promise.strain, the limit for the current grid; pass the cell to set_cell");
    require(kind != ErrorKind::System, "the system of atom ", atom, " is out of range: there are ", error & kMask,
            " cells, numbered from 0");
    require(kind != ErrorKind::SystemCell, "the cell of system ", atom, " is zero, flat or not finite");
    if (kind == ErrorKind::SystemImages) {
        fail(ErrorCode::LimitExceeded, "the cell of system ", atom,
             " is too thin: the cutoff sphere overlaps more than ", kMaxImages, " periodic images");
    }
    require(kind != ErrorKind::Position, "the position of atom ", atom,
            " is not finite, or is more than 2^50 cell lengths from the origin");
    require(kind != ErrorKind::Charge, "the charge of atom ", atom, " is not finite, or its magnitude is not below ",
            kMaxCharge);
    require(kind != ErrorKind::Probe, "the position of probe ", atom,
            " is not finite, or is more than 2^50 cell lengths from the origin");
    const auto unpack_length = [](PackedError bits) { return std::bit_cast<float>(static_cast<int>(bits << 1)); };
    require(kind != ErrorKind::Thickness, "the extent of positions, probes and potential_grid along the open axis is ",
            unpack_length(atom), ", which exceeds slab.thickness = ", unpack_length(error & kMask),
            "; choose parameters with a greater thickness");
    require(kind != ErrorKind::Perturbation, "the charge of atom ", atom,
            " differs between the states, but is not among the perturbed atoms cached by same_atoms_differ or by graph "
            "capture");
    require(kind != ErrorKind::Box, "atom ", atom,
            " left the part of the grid that its rank had when the graph was captured; run one step without the graph, "
            "and capture it again");
    require(kind != ErrorKind::Overlap, "atoms ", atom, " and ", error & kMask,
            " have a Lennard-Jones term and are closer than 1e-4 of its cutoff; move one, or exclude the pair");
    fail(ErrorCode::InvalidInput, "atoms ", atom, " and ", error & kMask,
         " are charged and at the same point, so their energy is infinite; move one, or exclude the pair");
}

}  // namespace ewaldine
