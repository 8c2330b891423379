// The time of one evaluation in nanoseconds, from the benchmarks on an H100 and on one AVX-512 core. Only the ratios
// matter.
#pragma once

#include <cmath>

#include "core/portable.hpp"
#include "ewaldine/device.hpp"

namespace ewaldine {

/// The default skin of the neighbour lists, over the distance between atoms. In water it is 0.1 nm.
inline constexpr double kDefaultSkinOverSpacing = 0.465;

class CostModel {
public:
    CostModel(DeviceKind device, Precision precision)
        : is_gpu_(device != DeviceKind::Cpu), scale_(precision == Precision::Single ? 1 : 2) {}

    /// One entry of a full neighbour list, with its share of a build every four steps (benchmarks/whole_force.py).
    [[nodiscard]] double get_pair_cost() const { return scale_ * (is_gpu_ ? 1.7e-3 : 0.45); }

    /// A list reaches this many atom spacings beyond the cutoff: the skin, and half a spacing for a cluster's size.
    [[nodiscard]] static double get_list_margin() { return kDefaultSkinOverSpacing + 0.5; }

    /// Spreading one atom and gathering its force.
    [[nodiscard]] double get_atom_cost(int order) const {
        return scale_ * (is_gpu_ ? 0.025 + 5e-4 * cube(order) : 8 + (order <= 6 ? 0.7 : 1.4) * square(order));
    }

    /// The convolution, and the per-point cost of spreading and gathering.
    [[nodiscard]] double get_grid_cost(double points) const {
        return scale_ * (is_gpu_ ? 1.6e-3 : 0.25) * points * std::log2(points);
    }

private:
    bool is_gpu_;
    double scale_;
};

}  // namespace ewaldine
