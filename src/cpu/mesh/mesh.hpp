#pragma once

#include <memory>
#include <optional>

#include "backend/mesh_backend.hpp"
#include "cpu/fft/fused_convolution.hpp"
#include "cpu/fft/stepwise_convolution.hpp"
#include "cpu/mesh/mesh_kernels.hpp"
#include "cpu/mesh/mesh_sort.hpp"

namespace ewaldine::cpu {

/// The mesh term for one set of parameters.
template <class Real>
class Mesh {
public:
    Mesh(const Parameters& parameters, bool convolves);

    /// Throws if an atom is not finite.
    void spread(const ParallelExecutor& executor, const SpreadArgs& args);
    EnergySum convolve(const ParallelExecutor& executor, const ConvolveArgs& args);
    void gather(const ParallelExecutor& executor, const GatherArgs& args) { gather(executor, args, sort_); }
    void gather_at_probes(const ParallelExecutor& executor, const ConstView& positions, const GatherArgs& args);

    void run_step(const ParallelExecutor& executor, GridStep step);
    EnergySum solve(const ParallelExecutor& executor, const ConvolveArgs& args) {
        return get_stepwise_convolution().solve(executor, args);
    }
    GridView get_grid(GridKind kind);
    [[nodiscard]] std::size_t get_sort_count() const { return sort_count_; }

private:
    void tabulate_rows();
    [[nodiscard]] ColumnTask<Real> make_column_task(const MeshSort<Real>& sort, int column, int thread) const;
    void gather(const ParallelExecutor& executor, const GatherArgs& args, const MeshSort<Real>& sort);
    [[nodiscard]] Real* get_plane(int x) const { return grid_.data() + x * tiling_.plane_size(); }
    void merge_plane(int x) const { spread_kernels_.merge(tiling_, columns_.data(), sort_.starts(), x, get_plane(x)); }
    /// Fills the halo of each row of plane `x` periodically, for gathering.
    void fill_row_halos(int x) const;
    StepwiseConvolution<Real>& get_stepwise_convolution();

    MeshSort<Real> sort_;
    MeshSort<Real> probe_sort_;
    SpreadKernels<Real> spread_kernels_;
    GatherKernels<Real> gather_kernels_;
    Tiling tiling_;
    std::shared_ptr<const WindowTable> window_;
    InfluenceFunction<Real> influence_;
    Buffer<Real> grid_;
    std::optional<FusedConvolution<Real>> fused_;
    std::optional<StepwiseConvolution<Real>> stepwise_;
    Buffer<Real> columns_;
    Buffer<Real> row_weights_;
    Buffer<Real> row_slopes_;
    Buffer<Real> slices_;
    std::size_t sort_count_ = 0;
    bool has_atoms_ = false;
};

}  // namespace ewaldine::cpu
