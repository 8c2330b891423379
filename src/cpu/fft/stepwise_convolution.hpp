// The convolution through FFTW. It supports any grid size, and stores the spectrum in natural order.
#pragma once

#include <complex>

#include "cpu/fft/fftw.hpp"
#include "cpu/fft/spectrum_solver.hpp"
#include "cpu/mesh/tiling.hpp"
#include "ewaldine/stages.hpp"

namespace ewaldine::cpu {

template <class Real>
class StepwiseConvolution {
public:
    /// `grid` must outlive this object.
    StepwiseConvolution(const Tiling& tiling, Real* grid, const InfluenceFunction<Real>& influence);

    void run_forward_fft(const ParallelExecutor& executor) const;
    /// Returns the sums, if `args` requests them.
    EnergySum solve(const ParallelExecutor& executor, const ConvolveArgs& args) {
        return solver_.solve(executor, args);
    }
    void run_inverse_fft(const ParallelExecutor& executor) const;

    [[nodiscard]] GridView get_spectrum() const;

private:
    [[nodiscard]] std::complex<Real>* get_row(int x, int y) const {
        return spectrum_.data() + x * plane_stride_ + y * row_stride_;
    }

    Tiling tiling_;
    Real* grid_;
    int z_mode_count_;  ///< nz / 2 + 1.
    std::ptrdiff_t row_stride_;
    std::ptrdiff_t plane_stride_;
    Buffer<std::complex<Real>> spectrum_;
    FftPlan<Real> forward_plane_, inverse_plane_, forward_lines_, inverse_lines_;
    SpectrumSolver<Real> solver_;
};

}  // namespace ewaldine::cpu
