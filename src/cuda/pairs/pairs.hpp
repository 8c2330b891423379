#pragma once

#include <memory>

#include "backend/lennard_jones_backend.hpp"
#include "backend/pair_backend.hpp"
#include "cuda/runtime/stream_executor.hpp"

namespace ewaldine::cuda {

std::unique_ptr<PairBackend> make_pair_backend(const std::shared_ptr<StreamExecutor>& executor, Precision precision);

/// The device must be current.
std::unique_ptr<LennardJonesBackend> make_lennard_jones_backend(const std::shared_ptr<StreamExecutor>& executor,
                                                                const LennardJonesSetup& setup, Precision precision);

/// An ExclusionList in device memory.
class DeviceExclusionList {
public:
    DeviceExclusionList() = default;
    DeviceExclusionList(const Context& context, const ExclusionList& list)
        : view_{starts_.assign(context, list.starts), partners_.assign(context, list.partners),
                scales_.assign(context, list.scales), list.atoms()} {}

    [[nodiscard]] const ExclusionListView& get_view() const { return view_; }

private:
    Buffer<int> starts_;
    Buffer<int> partners_;
    Buffer<double> scales_;
    ExclusionListView view_;
};

}  // namespace ewaldine::cuda
