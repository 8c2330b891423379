// OpenMM's CUDA platform. The plans run on a separate stream, concurrently with OpenMM's kernels. OpenMM swaps only
// identical molecules, so the charge at each array index is constant.
#include <CudaContext.h>
#include <CudaKernelFactory.h>
#include <CudaQueue.h>
#include <openmm/common/ContextSelector.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <limits>
#include <utility>

#include "kernel.hpp"

namespace ewaldine::openmm {
namespace {

using OpenMM::ComputeArray;
using OpenMM::ComputeContext;
using OpenMM::OpenMMException;

// It runs on OpenMM's stream, since some of its forces add to this buffer without atomics. An input error makes all
// forces NaN.
constexpr const char* kAddForces = R"(
KERNEL void addForces(GLOBAL const real* RESTRICT forces, GLOBAL mm_ulong* RESTRICT sums, mm_ulong errorFlag) {
    if (GLOBAL_ID == 0 && isnan(forces[0])) *(int*) errorFlag = 1;
    for (int atom = GLOBAL_ID; atom < NUM_ATOMS; atom += GLOBAL_SIZE) {
        for (int c = 0; c < 3; ++c)
            ATOMIC_ADD(&sums[atom + c * PADDED_NUM_ATOMS], (mm_ulong) realToFixedPoint(forces[3 * atom + c]));
    }
})";

// Below this atom count the mesh overlaps OpenMM's sort and neighbour search. A larger mesh would delay them, so it is
// launched after the pair kernel and overlaps that kernel's tail.
constexpr int kMinLateLaunchAtomCount = 500'000;

void check_status(CUresult status) {
    if (status != CUDA_SUCCESS) throw OpenMMException("Ewaldine: " + OpenMM::CudaContext::getErrorString(status));
}

template <auto kDestroy>
struct Destroy {
    void operator()(auto* handle) const { kDestroy(handle); }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

/// Captures the work that `action` enqueues on `stream` as an executable graph.
Owned<CUgraphExec, cuGraphExecDestroy> capture_graph(CUstream stream, const std::function<void()>& action) {
    const auto end = [&] {
        CUgraph graph = nullptr;
        check_status(cuStreamEndCapture(stream, &graph));
        return Owned<CUgraph, cuGraphDestroy>(graph);
    };
    check_status(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    try {
        action();
    } catch (...) {
        end();
        throw;
    }
    CUgraphExec executable = nullptr;
    check_status(cuGraphInstantiate(&executable, end().get(), 0));
    return Owned<CUgraphExec, cuGraphExecDestroy>(executable);
}

class CudaReciprocal final : public Reciprocal {
public:
    explicit CudaReciprocal(OpenMM::ContextImpl& context)
        : data_(*static_cast<OpenMM::CudaPlatform::PlatformData*>(context.getPlatformData())),
          cu_(*data_.contexts[0]),
          device_(Device::cuda(cu_.getDeviceIndex())),
          precision_(cu_.getUseDoublePrecision() ? Precision::Double : Precision::Single) {
        if (data_.contexts.size() > 1)
            throw OpenMMException("Ewaldine supports a Context on one GPU, and DeviceIndex names several");
        if (data_.useCpuPme)
            throw OpenMMException("Ewaldine cannot serve a Context with UseCpuPme, whose mesh cannot be turned off");
    }

    PlanOptions initialize(OpenMM::CalcNonbondedForceKernel& stock, const OpenMM::System& system,
                           const OpenMM::NonbondedForce& force) override {
        // The stock kernel would otherwise synchronize with its unused PME stream.
        overlaps_ = !std::exchange(data_.disablePmeStream, true);
        stock.initialize(system, force);
        data_.disablePmeStream = !overlaps_;

        const OpenMM::ContextSelector selector(cu_);
        CUstream stream = nullptr;
        check_status(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        stream_.reset(stream);
        queue_ = std::make_shared<OpenMM::CudaQueue>(stream);
        started_ = cu_.createEvent();
        finished_ = cu_.createEvent();
        void* flag = nullptr;
        check_status(cuMemHostAlloc(&flag, sizeof(int), CU_MEMHOSTALLOC_DEVICEMAP));
        error_flag_.reset(static_cast<int*>(flag));
        *error_flag_ = 0;

        const int atoms = cu_.getNumAtoms();
        forces_.initialize(cu_, 3 * atoms, precision_ == Precision::Double ? sizeof(double) : sizeof(float),
                           "meshForces");
        cell_.initialize<double>(cu_, 9, "meshCell");
        coefficients_[0].initialize<double>(cu_, atoms, "meshCharges");
        if (force.getNonbondedMethod() == OpenMM::NonbondedForce::LJPME)
            coefficients_[1].initialize<double>(cu_, atoms, "meshDispersion");
        add_forces_ = cu_.compileProgram(kAddForces, {{"NUM_ATOMS", std::to_string(atoms)},
                                                      {"PADDED_NUM_ATOMS", std::to_string(cu_.getPaddedNumAtoms())}})
                          ->createKernel("addForces");
        add_forces_->addArg(forces_);
        add_forces_->addArg();
        add_forces_->addArg(reinterpret_cast<std::uintptr_t>(flag));
        cu_.addPreComputation(new Start(*this));
        cu_.addPostComputation(new Finish(*this));
        launches_late_ = overlaps_ && atoms >= kMinLateLaunchAtomCount;
        return {.device = device_,
                .precision = precision_,
                .stream = stream,
                .shares_device = overlaps_ && !launches_late_};
    }

    [[nodiscard]] int round_up_grid_size(int points) const override { return cu_.findLegalFFTDimension(points); }
    std::map<std::string, std::string>& get_properties() override { return data_.propertyValues; }
    std::shared_ptr<void> make_context_guard() override { return std::make_shared<OpenMM::ContextSelector>(cu_); }

    double compute(Meshes& meshes, const Particles& particles, const Meshes::Changes& changes, bool forces,
                   bool energy) override {
        if (changes.plans) graph_.reset();
        upload(meshes, particles, changes);
        if (std::ranges::none_of(meshes.get_meshes(), [](const Mesh& mesh) { return mesh.plan.has_value(); })) return 0;
        // A plan's error persists until wait(), so clear it: the positions may be valid again.
        if (std::atomic_ref(*error_flag_).exchange(0) != 0) wait(meshes);

        active_meshes_ = &meshes;
        if (!launches_late_) launch(forces, energy);
        return 0;
    }

private:
    /// OpenMM owns these two, and calls them around every evaluation.
    struct Start final : ComputeContext::ForcePreComputation {
        explicit Start(CudaReciprocal& reciprocal) : owner(reciprocal) {}
        void computeForceAndEnergy(bool /*forces*/, bool /*energy*/, int /*groups*/) override {
            owner.active_meshes_ = nullptr;
            owner.started_->enqueue();
        }
        CudaReciprocal& owner;
    };

    struct Finish final : ComputeContext::ForcePostComputation {
        explicit Finish(CudaReciprocal& reciprocal) : owner(reciprocal) {}
        double computeForceAndEnergy(bool forces, bool energy, int /*groups*/) override {
            return translate_errors([&] { return owner.finish(forces, energy); });
        }
        CudaReciprocal& owner;
    };

    View make_view(OpenMM::ArrayInterface& array, int count, int stride, Precision precision) const {
        return {std::bit_cast<void*>(cu_.unwrap(array).getDevicePointer()),
                static_cast<std::size_t>(count),
                stride,
                1,
                precision,
                device_};
    }

    void upload(const Meshes& meshes, const Particles& particles, const Meshes::Changes& changes) {
        const auto [first, end] = changes.particles;
        for (std::size_t k = 0; end > 0 && k < particles.coefficients().size(); ++k)
            coefficients_[k].uploadSubArray(&particles.coefficients()[k][first], first, end - first);
        if (changes.cell) cell_.upload(meshes.cell().data());
        if (changes.cell || end > 0) started_->enqueue();
    }

    /// With the cell on the device, the graph stays valid when a barostat changes the cell.
    void enqueue(Meshes& meshes, bool forces, bool energy) {
        const int atoms = cu_.getNumAtoms();
        Request request{.forces = forces ? make_view(forces_, atoms, 3, precision_) : View{},
                        .energy = energy,
                        .terms = kReciprocalTerms,
                        .device_cell = make_view(cell_, 3, 3, Precision::Double)};
        for (std::size_t k = 0; k < meshes.get_meshes().size(); ++k) {
            std::optional<Plan>& plan = meshes.get_meshes()[k].plan;
            if (!plan) continue;
            plan->enqueue({make_view(cu_.getPosq(), atoms, 4, precision_),
                           make_view(coefficients_[k], atoms, 1, Precision::Double)},
                          request);
            request.accumulate = true;
        }
    }

    void launch(bool forces, bool energy) {
        if (!overlaps_) started_->enqueue();
        started_->queueWait(queue_);
        if (energy) {
            enqueue(*active_meshes_, forces, true);
        } else {
            if (!graph_) graph_ = capture_graph(stream_.get(), [&] { enqueue(*active_meshes_, true, false); });
            check_status(cuGraphLaunch(graph_.get(), stream_.get()));
        }
        const OpenMM::ComputeQueue main = cu_.getCurrentQueue();
        cu_.setCurrentQueue(queue_);
        finished_->enqueue();
        cu_.setCurrentQueue(main);
        if (!overlaps_) finished_->queueWait(main);
    }

    /// Returns the energy. Positions that are not finite make it NaN, as OpenMM's is.
    static double wait(Meshes& meshes) {
        double total = 0;
        for (Mesh& mesh : meshes.get_meshes()) {
            try {
                if (mesh.plan) total += mesh.plan->wait().energy;
            } catch (const Error& error) {
                if (error.code() != ErrorCode::InvalidInput) throw;
                total = std::numeric_limits<double>::quiet_NaN();
            }
        }
        return total;
    }

    double finish(bool forces, bool energy) {
        if (active_meshes_ == nullptr) return 0;
        if (launches_late_) launch(forces, energy);
        finished_->queueWait(cu_.getCurrentQueue());
        if (forces) {
            add_forces_->setArg(1, cu_.getLongForceBuffer());
            add_forces_->execute(cu_.getNumAtoms(), 256);
        }
        return energy ? wait(*active_meshes_) : 0;
    }

    OpenMM::CudaPlatform::PlatformData& data_;
    OpenMM::CudaContext& cu_;
    Device device_;
    Precision precision_;
    bool overlaps_ = true;
    bool launches_late_ = false;
    Owned<CUstream, cuStreamDestroy> stream_;
    OpenMM::ComputeQueue queue_;
    OpenMM::ComputeEvent started_;
    OpenMM::ComputeEvent finished_;
    Owned<int*, cuMemFreeHost> error_flag_;
    ComputeArray forces_;
    ComputeArray cell_;
    std::array<ComputeArray, 2> coefficients_;
    OpenMM::ComputeKernel add_forces_;
    Owned<CUgraphExec, cuGraphExecDestroy> graph_;
    Meshes* active_meshes_ = nullptr;  ///< In this evaluation.
};

}  // namespace
}  // namespace ewaldine::openmm

extern "C" EWALDINE_API void registerKernelFactories() {
    using namespace ewaldine::openmm;
    register_kernel_factory("CUDA", std::make_unique<OpenMM::CudaKernelFactory>(),
                            [](OpenMM::ContextImpl& context) -> std::unique_ptr<Reciprocal> {
                                return std::make_unique<CudaReciprocal>(context);
                            });
}
