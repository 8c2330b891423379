// The convolution through cuFFT. It supports any grid size, and stores the spectrum in natural order.
#pragma once

#include <memory>

#include "cuda/fft/cufft_plan.hpp"
#include "cuda/mesh/grids.hpp"
#include "cuda/runtime/grid_sum.hpp"
#include "math/window.hpp"

namespace ewaldine::cuda {

/// Moves the charge to the real grid, and advances the sort's state.
template <class Real>
void load_charge_grid(const Context& context, const Grids<Real>& grids);

/// The solve on a box of the half spectrum, in natural order.
template <class Real>
class SpectrumSolver {
public:
    SpectrumSolver(const Context& context, const Parameters& parameters, const Box& box, const BoxArray& modes);

    void solve(const ConvolveCall& call);

    /// The argument of the solve kernel.
    struct SpectrumView {
        Int3 grid;
        Box box;
        BoxArray array;
        FourierPolynomials<Real> split;
        std::array<const Real*, 3> axis_factors;
    };

private:
    SpectrumView modes_;
    std::array<Buffer<Real>, 4> tables_;
    GridSumBuffers<EnergySum> sum_buffers_;
};

template <class Real>
class StepwiseConvolution {
public:
    StepwiseConvolution(const Context& context, const Parameters& parameters, Real* grid);

    [[nodiscard]] Real* spectrum() const { return spectrum_.data(); }
    void forward() { transform_.run(true); }
    void solve(const ConvolveCall& call) { solver_.solve(call); }
    void inverse() { transform_.run(false); }

private:
    Box half_;
    Buffer<Real> spectrum_;
    CufftTransform transform_;
    SpectrumSolver<Real> solver_;
};

}  // namespace ewaldine::cuda
