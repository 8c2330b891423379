#include "cuda/distributed/grid_ops.hpp"

#include "cuda/fft/stepwise_convolution.hpp"
#include "cuda/runtime/launch.cuh"

namespace ewaldine::cuda {
namespace {

constexpr int kGridThreads = 256;
constexpr std::size_t kMovesPerLaunch = 32;

template <class Real>
__global__ void move_boxes(const __grid_constant__ std::array<BoxMove, kMovesPerLaunch> moves, int blocks_per_move,
                           bool add, const KernelStatusRef status_ref) {
    await_previous_kernel();
    const Real valid = get_validity_factor(status_ref);
    const BoxMove& move = moves[blockIdx.x / blocks_per_move];
    const unsigned length = move.size[2];
    const unsigned rows = move.size[1];
    for (unsigned index = blockIdx.x % blocks_per_move * kGridThreads + threadIdx.x;
         index < move.size[0] * rows * length; index += blocks_per_move * kGridThreads) {
        const auto get_address = [&](const BoxArray& array) {
            return static_cast<Real*>(array.data) + index / length / rows * array.strides[0] +
                   index / length % rows * array.strides[1] + index % length;
        };
        *get_address(move.target) = (add ? *get_address(move.target) : 0) +
                                    valid * (move.source.data != nullptr ? *get_address(move.source) : 0);
    }
}

template <class Real>
class BoxSolver final : public Solver {
public:
    BoxSolver(const StreamExecutor& executor, const Parameters& parameters, const Box& box, const BoxArray& spectrum)
        : executor_(executor), solver_(executor.context(), parameters, box, spectrum) {}

    void run(const ConvolveArgs& args) override {
        solver_.solve({executor_.context(), args, executor_.get_status_ref()});
    }

private:
    const StreamExecutor& executor_;
    SpectrumSolver<Real> solver_;
};

template <class Real>
class CudaGridOps final : public DistributedGridOps {
public:
    explicit CudaGridOps(const std::shared_ptr<StreamExecutor>& executor)
        : executor_(executor), context_(executor->context()) {}

    std::shared_ptr<void> allocate(std::size_t bytes) override {
        std::shared_ptr<void> memory = context_.allocate(bytes);
        context_.initialise(memory.get(), nullptr, bytes);
        return memory;
    }

    void move(std::span<const BoxMove> moves, bool add) override {
        while (!moves.empty()) {
            const std::size_t count = std::min(moves.size(), add ? 1 : kMovesPerLaunch);
            std::array<BoxMove, kMovesPerLaunch> launch_moves{};
            std::size_t max_points = 1;
            for (std::size_t k = 0; k < count; ++k) {
                launch_moves[k] = moves[k];
                max_points = std::max(max_points, Box{{}, moves[k].size}.points());
            }
            const int blocks_per_move =
                get_grid_stride_config(context_, ceil_div<std::size_t>(max_points, 2), kGridThreads).blocks;
            launch(context_, move_boxes<Real>, {blocks_per_move * static_cast<int>(count), kGridThreads}, launch_moves,
                   blocks_per_move, add, executor_->get_status_ref());
            moves = moves.subspan(count);
        }
    }

    std::unique_ptr<Transform> make_transform(const FftBatch& batch) override {
        return std::make_unique<CufftTransform>(context_, batch, kPrecisionOf<Real>);
    }

    std::unique_ptr<Solver> make_solver(const Parameters& parameters, const Box& box,
                                        const BoxArray& spectrum) override {
        return std::make_unique<BoxSolver<Real>>(*executor_, parameters, box, spectrum);
    }

    std::unique_ptr<Transport> make_transport(Communicator& communicator) override {
        return cuda::make_transport(executor_, communicator);
    }

private:
    std::shared_ptr<StreamExecutor> executor_;
    const Context& context_;
};

}  // namespace

template <class Real>
std::unique_ptr<DistributedGridOps> make_grid_ops(const std::shared_ptr<StreamExecutor>& executor) {
    return std::make_unique<CudaGridOps<Real>>(executor);
}

template std::unique_ptr<DistributedGridOps> make_grid_ops<float>(const std::shared_ptr<StreamExecutor>&);
template std::unique_ptr<DistributedGridOps> make_grid_ops<double>(const std::shared_ptr<StreamExecutor>&);

}  // namespace ewaldine::cuda
