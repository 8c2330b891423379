#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "ewaldine/export.h"

namespace ewaldine {

/// Single precision still sums energies and virials in double.
enum class Precision { Single, Double };

enum class DeviceKind { Cpu, Cuda };

/// Where a plan runs, or where an array lives.
struct EWALDINE_API Device {
    DeviceKind kind = DeviceKind::Cpu;
    int index = 0;

    static constexpr Device cpu() { return {}; }
    static constexpr Device cuda(int index = 0) { return {DeviceKind::Cuda, index}; }
    /// Reads "cpu", "cuda" or "cuda:N".
    static Device parse(std::string_view text);
    bool operator==(const Device&) const = default;
};

/// "cpu" or "cuda:N".
EWALDINE_API std::string to_string(const Device& device);

struct DeviceInfo {
    Device device;
    std::string name;        ///< The GPU's model, or the CPU's vector instructions and thread count.
    std::size_t memory = 0;  ///< In bytes.
};

/// The CPU, followed by every usable GPU.
EWALDINE_API std::vector<DeviceInfo> devices();

/// The library's version, as "major.minor.patch".
EWALDINE_API const char* version();

}  // namespace ewaldine
