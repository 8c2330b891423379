#include "cuda/fft/stepwise_convolution.hpp"

#include <vector>

#include "cuda/fft/modes.cuh"
#include "cuda/mesh/sort.cuh"
#include "cuda/runtime/grid_sum.cuh"

namespace ewaldine::cuda {

namespace {

constexpr int kConvolutionThreads = 256;

template <class Real>
__global__ void move_charges(const Grids<Real> grids, int points) {
    await_previous_kernel();
    if (thread_index() < kWarp) advance_sort_state(*grids.state);
    const int point = thread_index();
    if (point >= points) return;
    double sum = 0;
#pragma unroll
    for (int limb = 0; limb < kLimbs<Real>; ++limb) sum += grids.charge[std::size_t{kLimbs<Real>} * point + limb];
#pragma unroll
    for (int limb = 0; limb < kLimbs<Real>; ++limb) grids.charge[std::size_t{kLimbs<Real>} * point + limb] = 0;
    grids.real[point] = static_cast<Real>(sum);
}

template <class Real>
__global__ void __launch_bounds__(kConvolutionThreads)
    solve_spectrum(const typename SpectrumSolver<Real>::SpectrumView modes, const LatticeSource lattice,
                   const MeshKernel kernel, const GridSum<EnergySum> target) {
    await_previous_kernel();
    const ReciprocalMetric<Real> metric(lattice.get(), kernel);
    const Int3 size = modes.box.size;
    EnergySum total;
    for (int index = thread_index(); index < size[0] * size[1] * size[2]; index += thread_count()) {
        const Int3 local_index{index / size[2] / size[1], index / size[2] % size[1], index % size[2]};
        const int x = modes.box.first[0] + local_index[0];
        const int y = modes.box.first[1] + local_index[1];
        const int z = modes.box.first[2] + local_index[2];
        const Real window = modes.axis_factors[0][x] * modes.axis_factors[1][y] * modes.axis_factors[2][z];
        const Real weight = target.total != nullptr ? Real{0.5} * get_mode_multiplicity(z, modes.grid[2]) : 0;
        auto& mode = static_cast<Complex<Real>*>(
            modes.array.data)[(local_index[0] * modes.array.strides[0] + local_index[1] * modes.array.strides[1]) / 2 +
                              local_index[2]];
        mode = solve_mode(mode, metric, modes.split,
                          frequency_tensor<Real>({x, modes.grid[0]}, {y, modes.grid[1]}, {z, modes.grid[2]}), window,
                          weight, total);
    }
    if (target.total != nullptr) reduce_grid(target, total);
}

}  // namespace

template <class Real>
void load_charge_grid(const Context& context, const Grids<Real>& grids) {
    const int points = grids.size[0] * grids.size[1] * grids.size[2];
    launch(context, move_charges<Real>, {ceil_div(points, kConvolutionThreads), kConvolutionThreads}, grids, points);
}

template <class Real>
SpectrumSolver<Real>::SpectrumSolver(const Context& context, const Parameters& parameters, const Box& box,
                                     const BoxArray& modes)
    : modes_{parameters.grid, box, modes, {}, {}} {
    const auto split = FourierSplit::get(parameters.split);
    modes_.split = split->polynomials<Real>(tables_[3].assign(context, split->coefficients<Real>()));
    for (int a = 0; a < 3; ++a) {
        const std::vector<double> factors = WindowTable::get(parameters.window)->axis_factors(parameters.grid[a]);
        modes_.axis_factors[a] = tables_[a].assign(context, std::vector<Real>(factors.begin(), factors.end()));
    }
}

template <class Real>
void SpectrumSolver<Real>::solve(const ConvolveCall& call) {
    const LaunchConfig launch_config = get_grid_stride_config(call.context, modes_.box.points(), kConvolutionThreads);
    launch(call.context, solve_spectrum<Real>, launch_config, modes_, call.args.lattice, call.args.kernel,
           sum_buffers_.prepare(call.context, get_mesh_sum(call), launch_config.blocks));
}

template <class Real>
StepwiseConvolution<Real>::StepwiseConvolution(const Context& context, const Parameters& parameters, Real* grid)
    : half_{{}, {parameters.grid[0], parameters.grid[1], parameters.grid[2] / 2 + 1}},
      transform_(context,
                 {1, parameters.grid[1], parameters.grid[2], spectrum_.reserve_zeroed(context, 2 * half_.points()),
                  grid, half_.size[2], parameters.grid[2]},
                 kPrecisionOf<Real>, parameters.grid[0]),
      solver_(context, parameters, half_,
              {spectrum(), {std::ptrdiff_t{2} * half_.size[1] * half_.size[2], 2 * half_.size[2]}}) {}

template class SpectrumSolver<float>;
template class SpectrumSolver<double>;
template void load_charge_grid(const Context&, const Grids<float>&);
template void load_charge_grid(const Context&, const Grids<double>&);
template class StepwiseConvolution<float>;
template class StepwiseConvolution<double>;

}  // namespace ewaldine::cuda
