#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/stage_args.hpp"
#include "cpu/runtime/buffer.hpp"
#include "math/influence.hpp"
#include "math/window.hpp"

namespace ewaldine::cpu {

/// The cell-independent factors of the influence function.
template <class Real>
struct InfluenceFunction {
    InfluenceFunction(const Parameters& parameters, const WindowTable& window)
        : grid(parameters.grid),
          split(FourierSplit::get(parameters.split)),
          fraction(split->polynomials(split->coefficients<Real>().data())) {
        for (int a = 0; a < 3; ++a) axis_factors[a] = window.axis_factors(grid[a]);
    }

    Int3 grid;
    std::shared_ptr<const FourierSplit> split;
    FourierPolynomials<Real> fraction;
    std::array<std::vector<double>, 3> axis_factors;
};

/// Caches the influence function's values and slopes, in the convolution's order, until the cell or kernel changes.
template <class Real>
class InfluenceTable {
public:
    InfluenceTable(InfluenceFunction<Real> function, std::size_t size)
        : function_(std::move(function)), size_(size), values_(size) {}

    /// Returns true if the table is stale. The caller must then fill it, including the slopes if `args.virial`.
    bool update_cache_key(const ConvolveArgs& args) {
        if (cell_ == args.lattice.given.vectors && kernel_ == args.kernel && (has_slopes_ || !args.virial))
            return false;
        if (args.virial) slopes_.reserve(size_);
        cell_ = args.lattice.given.vectors;
        has_slopes_ = args.virial;
        metric_ = {args.lattice.given, args.kernel};
        kernel_ = args.kernel;
        return true;
    }

    [[nodiscard]] ValueAndSlope<Real> evaluate(int x, int y, int z) const {
        const auto& [grid, split, fraction, factors] = function_;
        return influence(metric_, fraction, frequency_tensor<Real>({x, grid[0]}, {y, grid[1]}, {z, grid[2]}),
                         static_cast<Real>(factors[0][x] * factors[1][y] * factors[2][z]));
    }

    /// Whether opposite frequencies along x have the same entries.
    [[nodiscard]] bool is_even_in_x() const {
        const auto is_even = [](const Symmetric<Real>& weights) { return weights[3] == 0 && weights[4] == 0; };
        return is_even(metric_.metric) && (kernel_.virial_component < 0 || is_even(metric_.virial_weights));
    }

    [[nodiscard]] Real* values() const { return values_.data(); }
    [[nodiscard]] Real* slopes() const { return slopes_.data(); }

private:
    InfluenceFunction<Real> function_;
    std::size_t size_;
    Buffer<Real> values_;
    Buffer<Real> slopes_;
    std::optional<Matrix> cell_;
    MeshKernel kernel_;
    bool has_slopes_ = false;
    ReciprocalMetric<Real> metric_{};
};

}  // namespace ewaldine::cpu
