#include <vector>

#include "cuda/backend.hpp"
#include "cuda/runtime/buffer.hpp"
#include "cuda/runtime/handles.hpp"
#include "cuda/runtime/warp.cuh"

namespace ewaldine::cuda {

namespace {

constexpr int kMoveThreads = 256;
constexpr int kStepsPerRound = 10;

/// An ordinary launch, like an engine's integrator: it overlaps nothing.
__global__ void move_atoms(const View positions, const unsigned* round, unsigned step, double length,
                           const Vector fixed) {
    if (thread_index() < static_cast<int>(positions.count)) {
        displace_atom(positions, thread_index(), *round * kStepsPerRound + step, length, fixed);
    }
}

__global__ void increment_round(unsigned* round) { ++*round; }

class CudaBenchmarkSystem final : public BenchmarkSystem {
public:
    explicit CudaBenchmarkSystem(const BenchmarkSystemOptions& options)
        : options_(options), context_(options.device.index, nullptr) {
        const DeviceScope scope(context_.device);
        stream_ = make_stream();
        upload_atoms(options.atoms,
                     [&](const ConstView& source, int components) { return upload(source, components); });
        round_.reserve_zeroed(context_, 1);
    }

    [[nodiscard]] void* stream() const override { return stream_.get(); }

    /// Per-step timing would cost more than a small step, so the moves are timed separately and subtracted.
    TimingSample time(int steps, const std::function<void()>& step) override {
        const DeviceScope scope(options_.device.index);
        const int rounds = ceil_div(steps, kStepsPerRound);
        const double moves = time_rounds(rounds, 0, [] {});
        return {time_rounds(rounds, options_.step_length, step) - moves, rounds * kStepsPerRound};
    }

private:
    View upload(const ConstView& source, int components) {
        std::vector<std::byte> packed(source.count * components * get_element_bytes(options_.precision));
        copy(source, make_contiguous_view(packed.data(), source.count, components, options_.precision), components);
        return make_contiguous_view(storage_.emplace_back().assign(context_, packed), source.count, components,
                                    options_.precision, options_.device);
    }

    double time_rounds(int rounds, double length, const std::function<void()>& step) {
        cudaStream_t stream = stream_.get();
        const auto round = [&] {
            for (unsigned k = 0; k < kStepsPerRound; ++k) {
                const int blocks = ceil_div(static_cast<int>(positions().count), kMoveThreads);
                move_atoms<<<blocks, kMoveThreads, 0, stream>>>(positions(), round_.data(), k, length, options_.fixed);
                step();
            }
            increment_round<<<1, 1, 0, stream>>>(round_.data());
        };
        const GraphExec graph = options_.graph ? capture(stream, round) : nullptr;
        const Event start = make_event();
        const Event stop = make_event();
        // The first round is not timed, so that the device is busy by the time that the clock starts.
        for (int k = 0; k <= rounds; ++k) {
            if (graph) {
                check(cudaGraphLaunch(graph.get(), stream), "replaying a graph");
            } else {
                round();
            }
            if (k == 0) check(cudaEventRecord(start.get(), stream), "starting a timer");
        }
        check(cudaEventRecord(stop.get(), stream), "stopping a timer");
        return seconds_between(start, stop);
    }

    BenchmarkSystemOptions options_;
    Context context_;
    Stream stream_;
    std::vector<Buffer<std::byte>> storage_;
    Buffer<unsigned> round_;
};

}  // namespace

std::unique_ptr<BenchmarkSystem> make_benchmark_system(const BenchmarkSystemOptions& options) {
    return std::make_unique<CudaBenchmarkSystem>(options);
}

}  // namespace ewaldine::cuda
