#include "cuda/pairs/atoms.hpp"

#include "backend/atom_terms.hpp"
#include "cuda/runtime/grid_sum.cuh"

namespace ewaldine::cuda {

namespace {

constexpr int kAtomThreads = 256;

template <class Real>
__global__ void __launch_bounds__(kAtomThreads)
    sum_atom_terms(const __grid_constant__ PairArgs args, const __grid_constant__ RealSpaceSplit split,
                   const ExclusionListView exclusions, RealSpaceOutput<Real>* direct, const GridSum<AtomSum> target,
                   PackedError* error) {
    await_previous_kernel();
    AtomSum sum;
    for (int atom = thread_index(); atom < args.count; atom += thread_count()) {
        report_error(error, visit_atom(args, split, exclusions, atom, direct, sum));
    }
    reduce_grid(target, sum);
}

/// Without sums and virials the same pass takes fewer registers, and needs no reduction.
template <class Real>
__global__ void __launch_bounds__(kAtomThreads, 3)
    compute_atom_forces(const __grid_constant__ PairArgs args, const __grid_constant__ RealSpaceSplit split,
                        const ExclusionListView exclusions, RealSpaceOutput<Real>* direct, PackedError* error) {
    await_previous_kernel();
    PairArgs force_args = args;
    force_args.direct_virials = nullptr;
    force_args.reduced_lattice.on_device = nullptr;
    AtomSum unused;
    if (thread_index() < args.count)
        report_error(error, visit_atom<Real>(force_args, split, exclusions, thread_index(), direct, unused));
}

template <class Real>
__global__ void write_outputs(const __grid_constant__ AtomOutputArgs args, const RealSpaceOutput<Real>* direct,
                              const KernelStatusRef status_ref) {
    await_previous_kernel();
    const int atom = thread_index();
    if (atom < args.count)
        write_atom<Real>(args, args.get_charge_density(), direct, get_validity_factor(status_ref), atom);
}

}  // namespace

template <class Real>
void compute_atom_terms(const Context& context, const PairArgs& args, const RealSpaceSplit& split,
                        const ExclusionListView& exclusions, RealSpaceOutput<Real>* direct,
                        GridSumBuffers<AtomSum>& buffers, AtomSum* sum, PackedError* error) {
    if (!args.needs_atom_sums && args.direct_virials == nullptr && args.reduced_lattice.on_device == nullptr) {
        return launch(context, compute_atom_forces<Real>, {ceil_div(args.count, kAtomThreads), kAtomThreads}, args,
                      split, exclusions, direct, error);
    }
    const LaunchConfig launch_config = get_grid_stride_config(context, args.count, kAtomThreads);
    launch(context, sum_atom_terms<Real>, launch_config, args, split, exclusions, direct,
           buffers.prepare(context, sum, launch_config.blocks), error);
}

template <class Real>
void write_atom_outputs(const Context& context, const AtomOutputArgs& args, const RealSpaceOutput<Real>* direct,
                        const KernelStatusRef& status_ref) {
    launch(context, write_outputs<Real>, {ceil_div(args.count, kAtomThreads), kAtomThreads}, args, direct, status_ref);
}

#define EWALDINE_INSTANTIATE(Real)                                                                                     \
    template void compute_atom_terms(const Context&, const PairArgs&, const RealSpaceSplit&, const ExclusionListView&, \
                                     RealSpaceOutput<Real>*, GridSumBuffers<AtomSum>&, AtomSum*, PackedError*);        \
    template void write_atom_outputs(const Context&, const AtomOutputArgs&, const RealSpaceOutput<Real>*,              \
                                     const KernelStatusRef&)
EWALDINE_INSTANTIATE(float);
EWALDINE_INSTANTIATE(double);
#undef EWALDINE_INSTANTIATE

}  // namespace ewaldine::cuda
