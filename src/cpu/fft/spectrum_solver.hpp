#pragma once

#include <complex>

#include "backend/distributed_grid_ops.hpp"
#include "cpu/fft/influence_table.hpp"
#include "cpu/runtime/parallel_executor.hpp"

namespace ewaldine::cpu {

/// Multiplies a box of the half spectrum, in natural order, by the influence function.
template <class Real>
class SpectrumSolver {
public:
    SpectrumSolver(const InfluenceFunction<Real>& influence, const Box& box, const BoxArray& spectrum)
        : grid_(influence.grid), box_(box), spectrum_(spectrum), table_(influence, box.points()) {}

    /// Returns the sums, if `args` requests them.
    EnergySum solve(const ParallelExecutor& executor, const ConvolveArgs& args) {
        partial_sums_.reserve(box_.size[0]);
        const bool is_stale = table_.update_cache_key(args);
        return executor.sum(box_.size[0], partial_sums_, [&](int plane, int) {
            EnergySum sum;
            for (int row = 0; row < box_.size[1]; ++row) solve_row(args, plane, row, is_stale, sum);
            return sum;
        });
    }

private:
    void solve_row(const ConvolveArgs& args, int plane, int row, bool is_stale, EnergySum& sum) const {
        const int x = box_.first[0] + plane;
        const int y = box_.first[1] + row;
        const int length = box_.size[2];
        const std::size_t row_offset = (std::size_t{1} * plane * box_.size[1] + row) * length;
        Real* values = table_.values() + row_offset;
        auto* modes = reinterpret_cast<std::complex<Real>*>(static_cast<Real*>(spectrum_.data) +
                                                            plane * spectrum_.strides[0] + row * spectrum_.strides[1]);
        for (int k = 0; k < length && is_stale; ++k) {
            const auto [value, slope] = table_.evaluate(x, y, box_.first[2] + k);
            values[k] = value;
            if (args.virial) table_.slopes()[row_offset + k] = slope;
        }
        for (int k = 0; k < length && args.sums != nullptr; ++k) {
            const int z = box_.first[2] + k;
            sum.add_mode<Real>(0.5 * get_mode_multiplicity(z, grid_[2]), modes[k].real(), modes[k].imag(),
                               {values[k], args.virial ? table_.slopes()[row_offset + k] : 0},
                               frequency_tensor<Real>({x, grid_[0]}, {y, grid_[1]}, {z, grid_[2]}));
        }
        for (int k = 0; k < length; ++k) modes[k] *= values[k];
    }

    Int3 grid_;
    Box box_;
    BoxArray spectrum_;
    InfluenceTable<Real> table_;
    Buffer<EnergySum> partial_sums_;
};

}  // namespace ewaldine::cpu
