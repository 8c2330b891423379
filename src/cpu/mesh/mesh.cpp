#include "cpu/mesh/mesh.hpp"

#include "core/fail.hpp"

namespace ewaldine::cpu {

namespace {

/// Throws OutOfMemory if the grids would exceed physical memory.
template <class Real>
Tiling make_checked_tiling(const Parameters& parameters, int lanes) {
    const Tiling tiling(parameters.grid, parameters.window.order, lanes);
    // The real grid, the spectrum, the influence function and its slope total three grids.
    const double values = 3.0 * tiling.grid[0] * static_cast<double>(tiling.plane_size()) +
                          tiling.columns() * static_cast<double>(tiling.column_size());
    const auto [nx, ny, nz] = tiling.grid;
    require_memory(values * sizeof(Real), concatenate("grid = ", nx, " x ", ny, " x ", nz).c_str());
    return tiling;
}

}  // namespace

template <class Real>
Mesh<Real>::Mesh(const Parameters& parameters, bool convolves)
    : spread_kernels_(std::get<SpreadKernels<Real>>(get_spread_kernels(parameters.window.order))),
      gather_kernels_(std::get<GatherKernels<Real>>(get_gather_kernels(parameters.window.order))),
      tiling_(make_checked_tiling<Real>(parameters, sort_.lanes())),
      window_(WindowTable::get(parameters.window)),
      influence_(parameters, *window_),
      grid_(tiling_.grid[0] * tiling_.plane_size()),
      fused_(convolves ? FusedConvolution<Real>::make(tiling_, influence_) : std::nullopt),
      columns_(tiling_.columns() * tiling_.column_size()) {
    std::fill(get_plane(0), get_plane(tiling_.grid[0]), Real{0});
    if (convolves && !fused_) get_stepwise_convolution();
    tabulate_rows();
}

template <class Real>
void Mesh<Real>::tabulate_rows() {
    const WindowPolynomials<Real>& polynomials = window_->polynomials<Real>();
    const int terms = get_window_term_count(tiling_.order);
    const int points = std::max(tiling_.width, sort_.lanes());
    Real* weight = row_weights_.reserve(static_cast<std::size_t>(tiling_.cells[2]) * terms * points);
    Real* slope = row_slopes_.reserve(static_cast<std::size_t>(tiling_.cells[2]) * terms * points);
    for (int cell = 0; cell < tiling_.cells[2]; ++cell) {
        for (int k = 0; k < terms; ++k) {
            for (int point = 0; point < points; ++point) {
                const int j = point % tiling_.width - cell;
                const bool inside = j >= 0 && j < tiling_.order;
                *weight++ = inside ? polynomials.weight[j][k] : 0;
                *slope++ = inside ? polynomials.slope[j][k] : 0;
            }
        }
    }
}

template <class Real>
ColumnTask<Real> Mesh<Real>::make_column_task(const MeshSort<Real>& sort, int column, int thread) const {
    return {tiling_,
            window_->polynomials<Real>(),
            row_weights_.data(),
            row_slopes_.data(),
            sort.atoms(),
            tiling_.get_slice_starts(sort.starts(), column),
            slices_.data() + thread * tiling_.slice_size()};
}

template <class Real>
void Mesh<Real>::spread(const ParallelExecutor& executor, const SpreadArgs& args) {
    has_atoms_ = args.count > 0;
    if (!has_atoms_) return;
    if (!args.same_positions) {
        sort_.sort_chunks(executor, args, tiling_);
        ++sort_count_;
    }
    slices_.reserve(executor.size * tiling_.slice_size());
    AtomicErrorSlot error;
    executor.for_each(tiling_.columns(), [&](int column, int thread) {
        if (args.same_positions) {
            error.report(sort_.update_column_charges(tiling_, column, args.atoms.charges));
        } else {
            sort_.sort_column(tiling_, column);
        }
        if (tiling_.is_empty(sort_.starts(), column)) return;
        spread_kernels_.spread(make_column_task(sort_, column, thread),
                               columns_.data() + column * tiling_.column_size());
    });
    error.check();
}

template <class Real>
EnergySum Mesh<Real>::convolve(const ParallelExecutor& executor, const ConvolveArgs& args) {
    if (!fused_) {
        EnergySum sum;
        convolve_stepwise(args, [&](GridStep step) { run_step(executor, step); }, [&] { sum = solve(executor, args); });
        return sum;
    }
    fused_->reserve_scratch(executor);
    // Each plane is transformed while it is still in the cache.
    executor.for_each(tiling_.grid[0], [&](int x, int thread) {
        merge_plane(x);
        fused_->transform_plane_forward(x, get_plane(x), thread);
    });
    const EnergySum sum = fused_->solve(executor, args);
    if (!args.needs_potential) return sum;
    executor.for_each(tiling_.grid[0], [&](int x, int thread) {
        fused_->transform_plane_inverse(x, get_plane(x), thread);
        fill_row_halos(x);
    });
    return sum;
}

template <class Real>
void Mesh<Real>::run_step(const ParallelExecutor& executor, GridStep step) {
    using enum GridStep;
    if (step == LoadChargeGrid && !has_atoms_) std::fill(get_plane(0), get_plane(tiling_.grid[0]), Real{0});
    if (step == LoadChargeGrid && has_atoms_) executor.for_each(tiling_.grid[0], [&](int x, int) { merge_plane(x); });
    if (step == ForwardFft) get_stepwise_convolution().run_forward_fft(executor);
    if (step == InverseFft) get_stepwise_convolution().run_inverse_fft(executor);
    if (step == StorePotentialGrid) executor.for_each(tiling_.grid[0], [&](int x, int) { fill_row_halos(x); });
}

template <class Real>
void Mesh<Real>::fill_row_halos(int x) const {
    const int nz = tiling_.grid[2];
    const int padded_length = tiling_.used_row_length();
    Real* row = get_plane(x);
    for (int y = 0; y < tiling_.grid[1]; ++y, row += tiling_.row_length) {
        for (int z = nz; z < padded_length; ++z) row[z] = row[z - nz];
    }
}

template <class Real>
void Mesh<Real>::gather_at_probes(const ParallelExecutor& executor, const ConstView& positions,
                                  const GatherArgs& args) {
    probe_sort_.sort_chunks(executor, {{positions, {}}, static_cast<int>(positions.count), args.lattice}, tiling_);
    executor.for_each(tiling_.columns(), [&](int column, int) { probe_sort_.sort_column(tiling_, column); });
    gather(executor, args, probe_sort_);
}

template <class Real>
void Mesh<Real>::gather(const ParallelExecutor& executor, const GatherArgs& args, const MeshSort<Real>& sort) {
    const GatherScale<Real> scale(args.lattice.given, tiling_.grid, args.coulomb_constant);
    slices_.reserve(executor.size * tiling_.slice_size());
    executor.for_each(tiling_.columns(), [&](int column, int thread) {
        if (tiling_.is_empty(sort.starts(), column)) return;
        gather_kernels_.gather(make_column_task(sort, column, thread), column, get_plane(0), scale, args.outputs);
    });
}

template <class Real>
GridView Mesh<Real>::get_grid(GridKind kind) {
    if (kind == GridKind::Fourier) return get_stepwise_convolution().get_spectrum();
    return {get_plane(0), kind, tiling_.grid, {get_plane(1) - get_plane(0), tiling_.row_length}, kPrecisionOf<Real>};
}

template <class Real>
StepwiseConvolution<Real>& Mesh<Real>::get_stepwise_convolution() {
    if (!stepwise_) stepwise_.emplace(tiling_, get_plane(0), influence_);
    return *stepwise_;
}

template class Mesh<float>;
template class Mesh<double>;

}  // namespace ewaldine::cpu
