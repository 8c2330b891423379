#include "cpu/fft/fused_convolution.hpp"

namespace ewaldine::cpu {

namespace {

constexpr int kMaxPasses = 8;

template <class Real>
std::vector<Complex<Real>> make_unit_roots(int count, int points) {
    std::vector<Complex<Real>> roots(count);
    for (int k = 0; k < count; ++k) roots[k] = unit_root<Real>(k, points);
    return roots;
}

}  // namespace

template <class Real>
std::optional<FusedConvolution<Real>> FusedConvolution<Real>::make(const Tiling& tiling,
                                                                   const InfluenceFunction<Real>& influence) {
    const auto [nx, ny, nz] = tiling.grid;
    if (ny % 2 != 0) return std::nullopt;
    const auto kernels = std::get<FusedKernels<Real>>(get_fused_kernels());
    const int bands = ceil_div(ny / 2 + 1, kernels.lanes);
    // An odd stride keeps a line along x out of a single cache set.
    FusedLayout<Real> layout{tiling.grid, tiling.row_length, {}, make_unit_roots<Real>(ny / 2 + 1, ny), {},
                             bands,       (bands * nz) | 1};
    for (int a = 0; a < 3; ++a) {
        const int points = a == 1 ? ny / 2 : tiling.grid[a];
        const std::optional<FftAxis> axis = FftAxis::make(points, kMaxRadix, kMaxPasses);
        if (!axis) return std::nullopt;
        layout.lines[a] = {*axis, make_unit_roots<Real>(points, points)};
    }
    for (int output_index = 0; output_index < nx; ++output_index)
        layout.x_frequencies.emplace_back(layout.lines[0].axis.frequency(output_index), nx);
    return FusedConvolution(kernels, std::move(layout), influence);
}

template <class Real>
FusedConvolution<Real>::FusedConvolution(const FusedKernels<Real>& kernels, FusedLayout<Real> layout,
                                         const InfluenceFunction<Real>& influence)
    : kernels_(kernels),
      layout_(std::move(layout)),
      table_(influence, layout_.grid[0] * layout_.plane_stride * kernels.lanes),
      spectrum_(2 * layout_.grid[0] * layout_.plane_stride * kernels.lanes),
      scratch_size_(round_up(2 * kernels.lanes * std::max(layout_.grid[0], layout_.grid[1] + 4), 32)) {
    // Lanes past the last frequency take part in the arithmetic.
    std::fill(get_spectrum_plane(0), get_spectrum_plane(layout_.grid[0]), Real{0});
}

template <class Real>
EnergySum FusedConvolution<Real>::solve(const ParallelExecutor& executor, const ConvolveArgs& args) {
    const int lines = layout_.bands * layout_.grid[2];
    const std::ptrdiff_t lanes = kernels_.lanes;
    partial_sums_.reserve(lines);
    const bool is_stale = table_.update_cache_key(args);
    const auto solve_line = [&](int line, int thread) {
        const int first_y = line / layout_.grid[2] * kernels_.lanes;
        const int z = layout_.lines[2].axis.frequency(line % layout_.grid[2]);
        Real* values = table_.values() + line * lanes * layout_.grid[0];
        Real* slopes = args.virial ? table_.slopes() + line * lanes * layout_.grid[0] : nullptr;
        if (is_stale) tabulate_line(first_y, z, values, slopes);
        LineSums sums;
        kernels_.solve_line(layout_, spectrum_.data() + 2 * lanes * line, values, slopes, args.needs_potential,
                            get_scratch(thread), args.sums != nullptr ? &sums : nullptr);
        return args.sums != nullptr ? combine_lane_sums(sums, first_y, z) : EnergySum{};
    };
    if (args.sums != nullptr) return executor.sum(lines, partial_sums_, solve_line);
    executor.for_each(lines, solve_line);
    return {};
}

/// Unfolding doubles each mode, so the table stores half of each value.
template <class Real>
void FusedConvolution<Real>::tabulate_line(int first_y, int z, Real* values, Real* slopes) const {
    const FftAxis& axis = layout_.lines[0].axis;
    const int lanes = kernels_.lanes;
    for (int output_index = 0; output_index < axis.points(); ++output_index) {
        const int mirror = axis.mirror(output_index);
        if (mirror < output_index && table_.is_even_in_x()) {
            std::copy_n(values + mirror * lanes, lanes, values + output_index * lanes);
            if (slopes != nullptr) std::copy_n(slopes + mirror * lanes, lanes, slopes + output_index * lanes);
            continue;
        }
        for (int lane = 0; lane < lanes; ++lane) {
            const int y = first_y + lane;
            const auto [value, slope] =
                2 * y <= layout_.grid[1] ? table_.evaluate(axis.frequency(output_index), y, z) : ValueAndSlope<Real>{};
            values[output_index * lanes + lane] = value / 2;
            if (slopes != nullptr) slopes[output_index * lanes + lane] = slope / 2;
        }
    }
}

template <class Real>
EnergySum FusedConvolution<Real>::combine_lane_sums(const LineSums& sums, int first_y, int z) const {
    const auto& [energy, unweighted, odd, squared] = sums.moments;
    const Frequency<double> along_z(z, layout_.grid[2]);
    EnergySum total;
    for (int lane = 0; lane < kernels_.lanes; ++lane) {
        const Frequency<double> along_y(first_y + lane, layout_.grid[1]);
        const double weight = 0.25 * get_mode_multiplicity(first_y + lane, layout_.grid[1]);
        const Symmetric<double> tensor{squared[lane],
                                       unweighted[lane] * along_y.squared,
                                       unweighted[lane] * along_z.squared,
                                       odd[lane] * along_y.odd,
                                       odd[lane] * along_z.odd,
                                       unweighted[lane] * along_y.odd * along_z.odd};
        total.energy += weight * energy[lane];
        for (int c = 0; c < 6; ++c) total.virial[c] += weight * tensor[c];
    }
    return total;
}

template class FusedConvolution<float>;
template class FusedConvolution<double>;

}  // namespace ewaldine::cpu
