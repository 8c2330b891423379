#include "cuda/fft/fused_convolution.hpp"

#include <algorithm>
#include <bit>

namespace ewaldine::cuda {

namespace {

/// An upper bound on the kernels' static shared memory, in bytes.
constexpr int kStaticShared = 4096;
/// Rows and columns are cut into patches of about this many points.
constexpr int kPatchPoints = 4096;

/// Few points for each thread keep a small grid's latency low, and all of a multiprocessor's blocks should be resident.
LaunchConfig choose_launch_config(const Context& context, int max_threads, int blocks, int points, std::size_t bytes) {
    const int max_resident = context.shared_per_multiprocessor / (static_cast<int>(bytes) + kStaticShared);
    const int resident = std::clamp(ceil_div(blocks, context.multiprocessors), 1, std::max(max_resident, 1));
    const int max_block_threads = std::max(128, max_threads / resident / 32 * 32);
    return {blocks, std::clamp(round_up(points / 2, 32), 64, max_block_threads), bytes};
}

bool is_small_grid(const Context& context, const std::array<FftAxis, 3>& axes) {
    return axes[0].points() * axes[1].points() * axes[2].points() < 1024 * context.multiprocessors;
}

bool fits_shared_memory(const Context& context, std::size_t bytes) {
    return bytes + kStaticShared <= static_cast<std::size_t>(context.shared_per_block);
}

}  // namespace

template <class Real>
std::optional<FusedConvolution<Real>> FusedConvolution<Real>::make(const Context& context, const Grids<Real>& grids,
                                                                   const WindowTable& window) {
    if (grids.size[2] % 2 != 0) return std::nullopt;
    const auto x = FftAxis::make(grids.size[0], kMaxRadix, kMaxFftPasses / 2);
    const auto y = FftAxis::make(grids.size[1], kMaxRadix, kMaxFftPasses / 2);
    const auto z = FftAxis::make(grids.size[2] / 2, kMaxRadix, kMaxFftPasses / 2);
    if (!x || !y || !z) return std::nullopt;
    const Axes axes{*x, *y, *z};
    FusedConvolution convolution;
    if (!convolution.plan_patches(context, axes) || !convolution.plan_lines(context, axes, grids, window))
        return std::nullopt;
    return convolution;
}

template <class Real>
void FusedConvolution<Real>::run(const ConvolveCall& call, const Grids<Real>& grids) const {
    for (const Patches<Real>& patches : patches_)
        transform_forward(call, grids, patches, &patches == &patches_.front());
    solve_lines(call, grids, lines_);
    if (patches_.size() > 1 && call.args.needs_potential)
        transform_inverse(call, grids, patches_.back(), lines_, false);
    transform_inverse(call, grids, patches_.front(), lines_, true);
}

template <class Real>
void FusedConvolution<Real>::set_roots(const Context& context, const std::vector<Complex<Real>>& roots,
                                       SharedTransform<Real>& transform) {
    transform.roots = roots_.emplace_back().assign(context, roots);
    transform.root_count = static_cast<int>(roots.size());
}

template <class Real>
bool FusedConvolution<Real>::add_patches(const Context& context, const Axes& axes, int rows, int columns, bool along_y,
                                         bool along_z) {
    // An odd stride keeps the rows' first points in different banks.
    const int row_stride = along_z ? columns | 1 : columns;
    const std::size_t bytes = sizeof(Complex<Real>) * (std::size_t{1} * rows * row_stride + rows + columns);
    if (!fits_shared_memory(context, bytes)) return false;
    const int grid_rows = axes[0].points() * axes[1].points();
    const int per_row = ceil_div(axes[2].points(), columns);
    Patches<Real> patches{{},
                          rows,
                          Divisor(columns),
                          row_stride,
                          grid_rows,
                          axes[2].points(),
                          per_row,
                          choose_launch_config(context, kMaxPatchThreads<Real>, per_row * ceil_div(grid_rows, rows),
                                               rows * columns, bytes)};
    std::vector<Complex<Real>> roots;
    if (along_y) add_passes(axes[1], columns, 1, row_stride, patches.transform.passes, roots);
    if (along_z) add_passes(axes[2], rows, row_stride, 1, patches.transform.passes, roots);
    patches.transform.warm_instruction_cache = is_small_grid(context, axes);
    patches.transform.array_size = rows * row_stride;
    set_roots(context, roots, patches.transform);
    patches_.push_back(patches);
    return true;
}

template <class Real>
bool FusedConvolution<Real>::plan_patches(const Context& context, const Axes& axes) {
    const int planes = axes[0].points();
    const int rows = axes[1].points();
    const int columns = axes[2].points();
    const bool has_too_few_planes = 2 * planes < context.multiprocessors && rows * columns > kPatchPoints;
    if (!has_too_few_planes && add_patches(context, axes, rows, columns, true, true)) return true;

    const int points = std::clamp(planes * rows * columns / context.multiprocessors, 512, kPatchPoints);
    // Narrower than a memory sector, patches of columns would waste bandwidth.
    const int width =
        std::min(columns, static_cast<int>(std::bit_floor<unsigned>(std::max(4, 3 * points / (2 * rows)))));
    return add_patches(context, axes, std::max(1, points / columns), columns, false, true) &&
           add_patches(context, axes, rows, width, true, false);
}

template <class Real>
bool FusedConvolution<Real>::plan_lines(const Context& context, const Axes& axes, const Grids<Real>& grids,
                                        const WindowTable& window) {
    const auto& [x, y, z] = axes;
    std::array<std::vector<double>, 3> factors;
    for (int a = 0; a < 3; ++a) factors[a] = window.axis_factors(grids.size[a]);
    std::vector<LinePoint<Real>> points(x.points());
    for (int output_index = 0; output_index < x.points(); ++output_index) {
        points[output_index] = {x.frequency(output_index), x.mirror(output_index),
                                static_cast<Real>(factors[0][x.frequency(output_index)])};
    }
    std::vector<LinePair<Real>> pairs;
    for (int column = 0; column < y.points() * z.points(); ++column) {
        const int row = column / z.points();
        const int output_index = column % z.points();
        const int mirror = y.mirror(row) * z.points() + z.mirror(output_index);
        if (mirror < column) continue;
        const int ky = y.frequency(row);
        const int kz = z.frequency(output_index);
        pairs.push_back({{column, mirror},
                         ky,
                         kz,
                         {static_cast<Real>(factors[1][ky] * factors[2][kz]),
                          static_cast<Real>(factors[1][ky] * factors[2][kz + z.points()])},
                         unit_root<Real>(kz, grids.size[2])});
    }

    // Wide blocks read whole cache lines. Halve `width` until every multiprocessor has a block and three blocks fit.
    const int count = static_cast<int>(pairs.size());
    const auto get_shared_bytes = [&](int width) {
        return grids.size[0] * (sizeof(LinePoint<Real>) + sizeof(Complex<Real>) * (2 * width + 1)) +
               sizeof(Real) * grids.split_coefficients;
    };
    int width = 16;
    while (width > 2 &&
           (count < width * context.multiprocessors || !fits_shared_memory(context, 3 * get_shared_bytes(width))))
        width /= 2;
    if (!fits_shared_memory(context, get_shared_bytes(width))) return false;

    const int blocks = ceil_div(count, width);
    lines_ = {
        {},
        pairs_.assign(context, pairs),
        points_.assign(context, points),
        count,
        width,
        partials_.reserve(context, blocks),
        choose_launch_config(context, kMaxLineThreads<Real>, blocks, 2 * width * x.points(), get_shared_bytes(width))};
    std::vector<Complex<Real>> roots;
    add_passes(x, 2 * width, 1, 2 * width, lines_.transform.passes, roots);
    lines_.transform.warm_instruction_cache = is_small_grid(context, axes);
    lines_.transform.array_size = 2 * width * x.points();
    set_roots(context, roots, lines_.transform);
    return true;
}

template class FusedConvolution<float>;
template class FusedConvolution<double>;

}  // namespace ewaldine::cuda
