// The largest counts that a call accepts. A larger one throws ErrorCode::LimitExceeded before memory is allocated.
#pragma once

#include <cstddef>

namespace ewaldine {

inline constexpr std::size_t kMaxAtoms = 500'000'000;  ///< Also of probes.
inline constexpr std::size_t kMaxStates = 65536;
inline constexpr std::size_t kMaxExclusions = 1'000'000'000;
inline constexpr std::size_t kMaxSystems = 1'000'000;  ///< In a batch.
inline constexpr std::size_t kMaxLennardJonesTypes = 4096;
inline constexpr double kMaxGridPoints = 1 << 30;

}  // namespace ewaldine
