#pragma once

#include <memory>
#include <optional>

#include "backend/mesh_backend.hpp"
#include "cuda/fft/fused_convolution.hpp"
#include "cuda/fft/stepwise_convolution.hpp"
#include "cuda/mesh/mesh_kernels.hpp"

namespace ewaldine::cuda {

/// The mesh term for one set of parameters.
template <class Real>
class Mesh {
public:
    Mesh(const Context& context, const Parameters& parameters, bool convolves);

    void spread(const SpreadCall& call);
    void convolve(const ConvolveCall& call);
    void gather(const GatherCall& call) const { cuda::gather(call, view_, *window_, grids_.real); }
    void gather_at_probes(const GatherCall& call, const ConstView& positions) const {
        cuda::gather_at_probes(call, positions, view_, *window_, grids_.real);
    }

    void run_step(const Context& context, GridStep step);
    void solve(const ConvolveCall& call) { get_stepwise_convolution(call.context).solve(call); }
    GridView get_grid(const Context& context, GridKind kind);
    /// Synchronises the stream.
    void reset_sort(const Context& context);
    [[nodiscard]] std::size_t get_sort_count(const Context& context) const;
    /// As MeshBackend::download_spread_atoms.
    [[nodiscard]] SpreadAtoms download_atoms(const Context& context) const;

private:
    void resize(const Context& context, int atoms);
    StepwiseConvolution<Real>& get_stepwise_convolution(const Context& context);

    Parameters parameters_;
    std::shared_ptr<const WindowTable> window_;
    MeshView<Real> view_{};
    Grids<Real> grids_{};
    std::optional<FusedConvolution<Real>> fused_;
    std::optional<StepwiseConvolution<Real>> stepwise_;
    int tiled_atoms_ = 0;  ///< The atom count that the tiling was chosen for.
    Buffer<Real> split_table_;
    Buffer<double> charge_grid_;
    Buffer<Real> real_grid_;
    Buffer<SortState> state_;
    Buffer<int> counters_;
    Buffer<int> starts_;
    Buffer<int> ids_;
    Buffer<TileAtom<Real>> atoms_;
};

}  // namespace ewaldine::cuda
