// The documented limits, which docs/conventions.md lists. Within them every index fits 32 bits.
#pragma once

#include <cstddef>

#include "ewaldine/limits.hpp"

namespace ewaldine {

/// The maximum stride between atoms in an array, in elements.
inline constexpr std::ptrdiff_t kMaxStride = 1 << 27;
inline constexpr int kMaxGridAxis = 1 << 16;
/// The longest over the shortest vector of the cell's reduced basis.
inline constexpr double kMaxAspectRatio = 1e6;
/// The periodic images of the cell that a cutoff sphere may overlap.
inline constexpr double kMaxImages = 1e6;
/// Keeps the square of a charge finite in single precision.
inline constexpr double kMaxCharge = 1e15;

/// Bounds the cutoff and alpha, and their reciprocals, so that their eighth powers are finite in double precision.
inline constexpr double kMaxSplitScale = 1e30;

/// Likewise for the twelfth power of the Lennard-Jones cutoff.
inline constexpr double kMaxLennardJonesCutoff = 1e20;
/// Keeps the twelfth power of sigma, in units of the cutoff, finite in single precision.
inline constexpr double kMaxSigmaOverCutoff = 100;

/// The maximum number of grid points along one axis in a batch.
inline constexpr int kMaxBatchAxis = 1024;

inline constexpr double kMaxTolerance = 0.1;
inline constexpr double kMinSingleTolerance = 1e-5;
inline constexpr double kMinDoubleTolerance = 1e-12;
inline constexpr double kMinBandwidth = 1;
inline constexpr double kMaxBandwidth = 40;

/// The upper bound on Promise::strain, and its value for chosen parameters.
inline constexpr double kMaxStrain = 0.03;
/// The strain that rounding a cell to single precision can introduce.
inline constexpr double kStrainRounding = 1e-6;

}  // namespace ewaldine
