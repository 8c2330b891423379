#pragma once

#include "backend/batch/lines.hpp"
#include "backend/batch/outputs.hpp"

namespace ewaldine::batch {

/// Runs the stages in order. The device's BatchExecutor runs each stage for all systems.
template <template <class> class BatchExecutor, class W>
void run_stages(BatchExecutor<W>& executor, const BatchArgs& args) {
    executor.clear();
    if (args.batch.systems.data != nullptr) executor.for_each_atom(CountAtoms{});
    executor.plan_systems();
    executor.for_each_atom(BinAtoms{});
    executor.scan_bin_counts();
    executor.for_each_atom(ListAtoms{});
    executor.for_each_atom(ScatterSortedAtoms{});
    if (args.precision == Precision::Single) executor.template compute_pair_term<float>();
    executor.template compute_pair_term<double>();
    executor.spread();
    executor.template transform<ChargeLines<W, BatchExecutor<W>::kFixedPoint>>();
    executor.template transform<SpectrumLines<1, true>>();
    executor.template transform<SpectrumLines<0, true>>();
    executor.solve();
    executor.template transform<SpectrumLines<0, false>>();
    executor.template transform<SpectrumLines<1, false>>();
    executor.template transform<PotentialLines<W>>();
    executor.finish_atoms();
    executor.finish_systems();
}

}  // namespace ewaldine::batch
