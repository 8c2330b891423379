#include "cuda/mesh/mesh.hpp"

namespace ewaldine::cuda {
namespace {

/// The inverse of Tile::encode_atom: returns the fractional coordinates of `atom`, which belongs to `tile`.
template <class Real>
Vector decode_position(const Tiling& tiling, int tile, const TileAtom<Real>& atom) {
    constexpr double kUnit = sizeof(Real) == sizeof(float) ? 0x1p-32 : 0x1p-64;
    const auto& words = atom.words;
    const auto first = static_cast<int>((words[0] & 0xFF) | (words[1] & 0xFF) << 8);
    const Int3 local{first / tiling.plane_stride, first % tiling.plane_stride / tiling.span[2],
                     first % tiling.plane_stride % tiling.span[2]};
    const Int3 tile_indices{tile / tiling.tiles[2] / tiling.tiles[1], tile / tiling.tiles[2] % tiling.tiles[1],
                            tile % tiling.tiles[2]};
    const bool is_out_of_tile = (words[2] & 1) != 0;
    Vector fractions{};
    for (int a = 0; a < 3; ++a) {
        const double offset = kUnit * static_cast<double>(static_cast<std::make_signed_t<Fraction<Real>>>(words[a]));
        fractions[a] =
            is_out_of_tile ? offset : (tile_indices[a] * tiling.cells[a] + local[a] + 0.5 + offset) / tiling.grid[a];
    }
    return fractions;
}

}  // namespace

template <class Real>
Mesh<Real>::Mesh(const Context& context, const Parameters& parameters, bool convolves)
    : parameters_(parameters), window_(WindowTable::get(parameters.window)) {
    const auto [nx, ny, nz] = parameters.grid;
    const std::size_t points = std::size_t{1} * nx * ny * nz;
    const auto split = FourierSplit::get(parameters.split);
    const std::vector<Real>& coefficients = split->coefficients<Real>();
    view_.tiled.state = state_.reserve_zeroed(context, 1);
    grids_ = {.size = parameters.grid,
              .charge = charge_grid_.reserve_zeroed(context, kLimbs<Real> * points),
              .real = real_grid_.reserve_zeroed(context, points),
              .state = view_.tiled.state,
              .split = split->polynomials<Real>(split_table_.assign(context, coefficients)),
              .split_coefficients = static_cast<int>(coefficients.size())};
    if (!convolves) return;
    fused_ = FusedConvolution<Real>::make(context, grids_, *window_);
    if (!fused_) get_stepwise_convolution(context);
}

template <class Real>
void Mesh<Real>::spread(const SpreadCall& call) {
    resize(call.context, call.args.count);
    cuda::spread(call, view_, *window_, grids_.charge);
}

template <class Real>
void Mesh<Real>::convolve(const ConvolveCall& call) {
    if (fused_) return fused_->run(call, grids_);
    convolve_stepwise(call.args, [&](GridStep step) { run_step(call.context, step); }, [&] { solve(call); });
}

template <class Real>
void Mesh<Real>::run_step(const Context& context, GridStep step) {
    if (step == GridStep::LoadChargeGrid) load_charge_grid(context, grids_);
    if (step == GridStep::ForwardFft) get_stepwise_convolution(context).forward();
    if (step == GridStep::InverseFft) get_stepwise_convolution(context).inverse();
}

template <class Real>
GridView Mesh<Real>::get_grid(const Context& context, GridKind kind) {
    const auto [nx, ny, nz] = parameters_.grid;
    const bool real = kind == GridKind::Real;
    const int length = real ? nz : nz / 2 + 1;
    return {real ? grids_.real : get_stepwise_convolution(context).spectrum(),
            kind,
            {nx, ny, length},
            {std::ptrdiff_t{ny} * length, length},
            kPrecisionOf<Real>,
            Device::cuda(context.device)};
}

template <class Real>
void Mesh<Real>::reset_sort(const Context& context) {
    check(cudaMemsetAsync(&state_.data()->is_sort_required, 1, sizeof(int), context.stream),
          "resetting the mesh's sort");
}

template <class Real>
std::size_t Mesh<Real>::get_sort_count(const Context& context) const {
    unsigned count = 0;
    copy_and_wait(&count, &state_.data()->sort_count, sizeof count, context.stream);
    return count;
}

template <class Real>
SpreadAtoms Mesh<Real>::download_atoms(const Context& context) const {
    if (view_.tiled.starts == nullptr) return {};
    const auto download_array = [&]<class T>(const T* source, int count) {
        std::vector<T> values(count);
        if (count > 0) copy_and_wait(values.data(), source, count * sizeof(T), context.stream);
        return values;
    };
    const Tiling& tiling = view_.tiling;
    const std::vector<int> starts = download_array(view_.tiled.starts, tiling.tile_count() + 1);
    const int count = starts.back();
    // A graph that was captured for other atoms, or a spread that never ran, leaves an order for another tiling.
    const SortState::Layout layout = download_array(view_.tiled.state, 1)[0].layout;
    if (layout.atoms != count || layout.cells != tiling.cells || layout.ids != view_.tiled.ids) return {};
    const std::vector<int> ids = download_array(view_.tiled.ids, count);
    const std::vector<TileAtom<Real>> atoms = download_array(view_.tiled.atoms, count);
    SpreadAtoms result{std::vector<Vector>(count), std::vector<double>(count)};
    for (int tile = 0; tile < tiling.tile_count(); ++tile) {
        for (int slot = starts[tile]; slot < starts[tile + 1]; ++slot) {
            result.fractions.at(ids[slot]) = decode_position(tiling, tile, atoms[slot]);
            result.charges.at(ids[slot]) = atoms[slot].charge;
        }
    }
    return result;
}

template <class Real>
void Mesh<Real>::resize(const Context& context, int atoms) {
    // choose_tiling takes longer than a step, and an MD engine's atom count varies slightly between steps.
    if (std::abs(atoms - tiled_atoms_) > tiled_atoms_ / 32) {
        view_.tiling = choose_tiling<Real>(context, parameters_.grid, window_->order(), atoms);
        tiled_atoms_ = atoms;
    }
    const std::size_t tiles = view_.tiling.tile_count();
    view_.tiled.counters = counters_.reserve_zeroed(context, kCounterStride * tiles);
    view_.tiled.starts = starts_.reserve_zeroed(context, tiles + 1);
    view_.tiled.ids = ids_.reserve_zeroed(context, atoms);
    view_.tiled.atoms = atoms_.reserve(context, atoms);
}

template <class Real>
StepwiseConvolution<Real>& Mesh<Real>::get_stepwise_convolution(const Context& context) {
    if (!stepwise_) stepwise_.emplace(context, parameters_, grids_.real);
    return *stepwise_;
}

template class Mesh<float>;
template class Mesh<double>;

}  // namespace ewaldine::cuda
