// The memory of one device, and the order of its work.
#pragma once

#include <functional>
#include <memory>

#include "backend/distributed_grid_ops.hpp"
#include "backend/elementwise_kernels.hpp"
#include "backend/lennard_jones_backend.hpp"
#include "backend/mesh_backend.hpp"
#include "backend/pair_backend.hpp"

namespace ewaldine {

enum class Stage { Atoms, Pairs, Spread, Convolve, Gather, Outputs, LennardJones };

inline constexpr int kStageCount = 7;

/// `seconds` is indexed by Stage.
inline StageSeconds to_stage_seconds(const std::array<double, kStageCount>& seconds) {
    return {seconds[0] + seconds[5], seconds[1], seconds[2], seconds[3], seconds[4], seconds[6]};
}

/// The temporary arrays of the pipeline.
enum class Scratch {
    Extents,
    GridPoints,
    Potentials,
    DirectVirials,
    MeshVirials,
    MeanCharges,
    FoundPerturbed,
    Perturbed,
    PerturbedIds,
    Reductions,
    PassSums,
    Positions,
    Charges,
    ChargeSums,
    ReducedLattice,
    LennardJonesLattice,
    LennardJonesSums,
    LennardJonesVirials,
    FirstOutput,  ///< Use get_output_scratch.
};

/// The array in which an output is buffered.
constexpr Scratch get_output_scratch(OutputId id) {
    return Scratch{static_cast<int>(Scratch::FirstOutput) + static_cast<int>(id)};
}

inline constexpr int kScratchCount = static_cast<int>(get_output_scratch(OutputId::kCount));

/// What has changed in a plan since a graph was captured.
enum class PlanChange { Cell, Other };

/// Work on an auxiliary stream starts after all earlier work, and may overlap that of the stream that it was forked
/// from, its main stream, until they are joined.
enum class StreamSelector { Auxiliary, Main, Joined };

/// The auxiliary streams. Each may be forked from one that precedes it here.
enum class AuxiliaryStreamId { LennardJones, PerturbedAtoms, Pairs, kCount };

/// An in-order queue of work. It owns the scratch arrays, and creates the device's back ends, which may outlive it.
///
/// Device addresses are opaque: only the device's own code dereferences them, and `offset_address` derives one from
/// another.
class DeviceQueue {
public:
    /// `args` is the call with its arrays in device memory, and `pass` holds the addresses of its sums and cell.
    using Pipeline = std::function<void(const ComputeArgs& args, const PassState& pass)>;

    virtual ~DeviceQueue() = default;

    /// A queue that shares this one's stream, sums and error status, but not its scratch arrays.
    [[nodiscard]] virtual std::unique_ptr<DeviceQueue> create_sibling() const = 0;
    [[nodiscard]] virtual std::unique_ptr<MeshBackend> create_mesh_backend(const Parameters& parameters,
                                                                           Precision precision,
                                                                           MeshExtent extent) const = 0;
    /// These three return null if the device supplies only a mesh.
    [[nodiscard]] virtual std::unique_ptr<PairBackend> create_pair_backend(Precision /*precision*/) const {
        return nullptr;
    }
    [[nodiscard]] virtual std::unique_ptr<LennardJonesBackend> create_lennard_jones_backend(
        const LennardJonesSetup& /*setup*/, Precision /*precision*/) const {
        return nullptr;
    }
    [[nodiscard]] virtual std::unique_ptr<DistributedGridOps> create_grid_ops(Precision /*precision*/) const {
        return nullptr;
    }

    /// Makes the arrays of `args` accessible to the device, calls `pipeline`, and enqueues the outputs' transfers and
    /// signals. `work` is the call's cost in units of one atom's mesh step, from which a CPU sets its thread count.
    virtual void run(const ComputeArgs& args, double work, const Pipeline& pipeline) = 0;

    // Call these only within `run`, of this queue or a sibling.

    /// Ends the previous stage's timer and trace range, and starts those of `stage`.
    virtual void begin_stage(Stage stage) = 0;
    virtual void launch_elementwise(const ElementwiseKernel& kernel) = 0;
    /// Returns at least `bytes` of device memory for `array`. Reallocation does not preserve the contents.
    virtual void* reserve_scratch_bytes(Scratch array, std::size_t bytes) = 0;
    /// One address is the device's, and the other the host's. Blocks.
    virtual void copy_bytes(void* target, const void* source, std::size_t bytes) = 0;
    /// A device with one stream ignores it.
    virtual void select_stream(AuxiliaryStreamId /*stream*/, StreamSelector /*selector*/) {}

    template <class T>
    T* reserve_scratch(Scratch array, std::size_t count) {
        return static_cast<T*>(reserve_scratch_bytes(array, count * sizeof(T)));
    }

    View reserve_scratch_view(Scratch array, std::size_t count, int components, Precision type) {
        return make_contiguous_view(reserve_scratch_bytes(array, count * components * get_element_bytes(type)), count,
                                    components, type);
    }

    // The rest may be called at any time.

    /// The address that is `bytes` after `address`, in the same allocation. Equal locations have equal addresses.
    [[nodiscard]] virtual void* offset_address(void* address, std::ptrdiff_t bytes) const = 0;

    template <class T>
    [[nodiscard]] T* get_element_address(T* array, std::ptrdiff_t index) const {
        return static_cast<T*>(offset_address(array, index * static_cast<std::ptrdiff_t>(sizeof(T))));
    }

    /// The grids have equal kind, shape and precision. Each is in this device's memory or the host's.
    virtual void copy_grid(const GridView& source, const GridView& target) = 0;

    /// While this is true, work is recorded and not run, so nothing may block.
    [[nodiscard]] virtual bool is_capturing_graph() const { return false; }
    /// Invalidates the graphs captured from this queue and its siblings. PlanChange::Cell keeps those that read the
    /// cell from device memory valid.
    virtual void invalidate_graphs(PlanChange /*change*/) {}

    /// As Plan::set_stream and Plan::record_fence.
    virtual void set_stream(void* /*stream*/) {}
    [[nodiscard]] virtual std::unique_ptr<Fence> record_fence() const { return nullptr; }

    /// Whether all enqueued work has ended. Does not block.
    [[nodiscard]] virtual bool is_idle() const { return true; }
    /// Blocks until the enqueued work has ended, and leaves its errors and outputs for `wait`.
    virtual void synchronize() {}
    /// Blocks, throws any error that a kernel reported, and completes the outputs in pageable memory. Of the result,
    /// only the sums of the last call's stages are meaningful.
    virtual Sums wait() = 0;
    /// The stages' times in the last call, and the device memory in use.
    [[nodiscard]] virtual Statistics get_statistics() const = 0;
};

/// Constructs Implementation<float> or Implementation<double>.
template <class Interface, template <class> class Implementation, class... Args>
std::unique_ptr<Interface> make_in_precision(Precision precision, const Args&... args) {
    if (precision == Precision::Single) return std::make_unique<Implementation<float>>(args...);
    return std::make_unique<Implementation<double>>(args...);
}

}  // namespace ewaldine
