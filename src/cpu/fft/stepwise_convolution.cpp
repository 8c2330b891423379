#include "cpu/fft/stepwise_convolution.hpp"

namespace ewaldine::cpu {

template <class Real>
StepwiseConvolution<Real>::StepwiseConvolution(const Tiling& tiling, Real* grid,
                                               const InfluenceFunction<Real>& influence)
    : tiling_(tiling),
      grid_(grid),
      z_mode_count_(tiling.grid[2] / 2 + 1),
      row_stride_(round_up(z_mode_count_, 4)),
      // An odd number of cache lines keeps a line along x out of a single cache set.
      plane_stride_(round_up<std::ptrdiff_t>(tiling.grid[1] * row_stride_, 16) + 8),
      spectrum_(tiling.grid[0] * plane_stride_),
      solver_(influence, {{}, {tiling.grid[0], tiling.grid[1], z_mode_count_}},
              {spectrum_.data(), {2 * plane_stride_, 2 * row_stride_}}) {
    const auto [nx, ny, nz] = tiling.grid;
    std::fill(get_row(0, 0), get_row(nx, 0), Real{0});
    forward_plane_ = {std::array{FftDimension{ny, tiling.row_length, row_stride_}, FftDimension{nz, 1, 1}}, grid,
                      get_row(0, 0)};
    inverse_plane_ = {std::array{FftDimension{ny, row_stride_, tiling.row_length}, FftDimension{nz, 1, 1}},
                      get_row(0, 0), grid};
    forward_lines_ = {{nx, plane_stride_, plane_stride_}, {z_mode_count_, 1, 1}, true, get_row(0, 0), get_row(0, 0)};
    inverse_lines_ = {{nx, plane_stride_, plane_stride_}, {z_mode_count_, 1, 1}, false, get_row(0, 0), get_row(0, 0)};
}

template <class Real>
void StepwiseConvolution<Real>::run_forward_fft(const ParallelExecutor& executor) const {
    executor.for_each(tiling_.grid[0],
                      [&](int x, int) { forward_plane_(grid_ + x * tiling_.plane_size(), get_row(x, 0)); });
    executor.for_each(tiling_.grid[1], [&](int y, int) { forward_lines_(get_row(0, y), get_row(0, y)); });
}

template <class Real>
void StepwiseConvolution<Real>::run_inverse_fft(const ParallelExecutor& executor) const {
    executor.for_each(tiling_.grid[1], [&](int y, int) { inverse_lines_(get_row(0, y), get_row(0, y)); });
    executor.for_each(tiling_.grid[0],
                      [&](int x, int) { inverse_plane_(get_row(x, 0), grid_ + x * tiling_.plane_size()); });
}

template <class Real>
GridView StepwiseConvolution<Real>::get_spectrum() const {
    return {get_row(0, 0),
            GridKind::Fourier,
            {tiling_.grid[0], tiling_.grid[1], z_mode_count_},
            {plane_stride_, row_stride_},
            kPrecisionOf<Real>};
}

template class StepwiseConvolution<float>;
template class StepwiseConvolution<double>;

}  // namespace ewaldine::cpu
