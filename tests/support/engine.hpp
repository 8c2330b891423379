// A mock MD engine for GPU plans: device arrays and a stream.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

#include "cuda/runtime/handles.hpp"
#include "support/harness.hpp"

namespace ewaldine::test {

using cuda::check;

/// Device or pinned memory, with blocking copies.
template <class T>
class Array {
public:
    explicit Array(std::size_t count, bool pinned = false)
        : count_(count), data_(nullptr, pinned ? cudaFreeHost : cudaFree) {
        void* memory = nullptr;
        check(pinned ? cudaMallocHost(&memory, count * sizeof(T)) : cudaMalloc(&memory, count * sizeof(T)),
              "allocating");
        data_.reset(memory);
        set(std::vector<T>(count));
    }

    [[nodiscard]] T* data() const { return static_cast<T*>(data_.get()); }
    void set(const std::vector<T>& values) {
        check(cudaDeviceSynchronize(), "waiting");
        check(cudaMemcpy(data(), values.data(), values.size() * sizeof(T), cudaMemcpyDefault), "copying");
        check(cudaDeviceSynchronize(), "waiting");
    }
    [[nodiscard]] std::vector<T> get() const {
        std::vector<T> values(count_);
        check(cudaDeviceSynchronize(), "waiting");
        check(cudaMemcpy(values.data(), data(), count_ * sizeof(T), cudaMemcpyDefault), "copying");
        return values;
    }

private:
    std::size_t count_;
    std::unique_ptr<void, cudaError_t (*)(void*)> data_;
};

/// An engine's arrays: xyzq, and forces with the potential as their fourth component.
struct Arrays {
    explicit Arrays(const System& system, bool pinned = false)
        : count(system.size()),
          device(pinned ? Device::cpu() : Device::cuda()),
          xyzq(count, pinned),
          outputs(count, pinned),
          result(1, pinned) {
        set(system);
    }

    void set(const System& system) {
        std::vector<std::array<double, 4>> packed(count);
        for (std::size_t i = 0; i < count; ++i) {
            packed[i] = {system.positions[i][0], system.positions[i][1], system.positions[i][2], system.charges[i]};
        }
        xyzq.set(packed);
    }

    [[nodiscard]] Atoms atoms() const {
        auto* first = reinterpret_cast<double*>(xyzq.data());
        return {vectors(first, count, 4, device), scalars(first + 3, count, 4, device)};
    }

    [[nodiscard]] Request request(Terms terms = Terms::All) const {
        auto* first = reinterpret_cast<double*>(outputs.data());
        return {.forces = vectors(first, count, 4, device),
                .potentials = scalars(first + 3, count, 4, device),
                .virial = true,
                .terms = terms,
                .device_result = result.data()};
    }

    [[nodiscard]] EwaldResult read_result() const {
        const Result totals = result.get()[0];
        EwaldResult actual{totals.energy, totals.virial};
        for (const auto& [x, y, z, potential] : outputs.get()) {
            actual.forces.push_back({x, y, z});
            actual.potentials.push_back(potential);
        }
        return actual;
    }

    [[nodiscard]] bool is_poisoned() const {
        const EwaldResult actual = read_result();
        return std::isnan(actual.energy) &&
               std::ranges::all_of(actual.forces, [](const Vector& f) { return std::isnan(f[1]); }) &&
               std::ranges::all_of(actual.potentials, [](double potential) { return std::isnan(potential); });
    }

    std::size_t count;
    Device device;
    Array<std::array<double, 4>> xyzq;
    Array<std::array<double, 4>> outputs;
    Array<Result> result;
};

/// Blocks a stream until `open` is called.
class StreamBlocker {
public:
    explicit StreamBlocker(cudaStream_t stream) : stream_(stream) {
        const auto hold = [](void* open) {
            for (int k = 0; k < 20000 && !*static_cast<std::atomic<bool>*>(open); ++k)
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
        };
        check(cudaLaunchHostFunc(stream, hold, &open_), "blocking the stream");
    }
    StreamBlocker(const StreamBlocker&) = delete;
    StreamBlocker& operator=(const StreamBlocker&) = delete;
    ~StreamBlocker() {
        open_ = true;
        cudaStreamSynchronize(stream_);
    }

private:
    cudaStream_t stream_;
    std::atomic<bool> open_ = false;
};

inline constexpr Terms kLongRange = Terms::Mesh | Terms::Self | Terms::Background;

class OnAStream : public OnEveryTarget {
protected:
    void SetUp() override {
        OnEveryTarget::SetUp();
        if (!IsSkipped()) stream_ = cuda::make_stream();
    }

    [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }

    [[nodiscard]] Plan plan_on_stream(const System& system, const Parameters& parameters) const {
        PlanOptions on_stream = options(system);
        on_stream.stream = stream();
        return {system.lattice(), parameters, on_stream};
    }

    void replay(const cuda::GraphExec& graph) const { check(cudaGraphLaunch(graph.get(), stream()), "replaying"); }

private:
    cuda::Stream stream_;
};

#define EWALDINE_STREAM_SUITE(Name)                                                                                    \
    class Name : public OnAStream {}; /* NOLINT(bugprone-macro-parentheses) */                                         \
    INSTANTIATE_TEST_SUITE_P(                                                                                          \
        , Name, testing::Values(Target{Device::cuda(), Precision::Single}, Target{Device::cuda(), Precision::Double}), \
        target_name)

}  // namespace ewaldine::test
