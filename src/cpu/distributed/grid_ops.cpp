#include "cpu/distributed/grid_ops.hpp"

#include <cstring>

#include "cpu/fft/fftw.hpp"
#include "cpu/fft/spectrum_solver.hpp"

namespace ewaldine::cpu {
namespace {

/// Splits a batch into chunks of equal alignment, whose size does not depend on the thread count.
template <class Real>
class FftwTransform final : public Transform {
public:
    FftwTransform(const FftBatch& batch, std::shared_ptr<const ParallelExecutor> executor)
        : batch_(batch), executor_(std::move(executor)), chunk_size_(std::min(batch.count, batch.rows > 1 ? 1 : 32)) {
        plans_[0] = make_plans(chunk_size_);
        if (batch.count % chunk_size_ != 0) plans_[1] = make_plans(batch.count % chunk_size_);
    }

    void run(bool forward) override {
        executor_->for_each(ceil_div(batch_.count, chunk_size_), [&](int task, int) {
            const FftPlan<Real>& plan = plans_[(task + 1) * chunk_size_ > batch_.count ? 1 : 0][forward ? 0 : 1];
            const std::ptrdiff_t first = std::ptrdiff_t{task} * chunk_size_;
            if (batch_.real == nullptr) return plan(get_spectrum() + first, get_spectrum() + first);
            Real* points = get_real_grid() + first * batch_.rows * batch_.real_row_stride;
            Complex* spectrum = get_spectrum() + first * batch_.rows * batch_.spectrum_row_stride;
            forward ? plan(points, spectrum) : plan(spectrum, points);
        });
    }

private:
    using Complex = std::complex<Real>;
    using PlanPair = std::array<FftPlan<Real>, 2>;

    [[nodiscard]] Real* get_real_grid() const { return static_cast<Real*>(batch_.real); }
    [[nodiscard]] Complex* get_spectrum() const { return static_cast<Complex*>(batch_.spectrum); }

    [[nodiscard]] PlanPair make_plans(int count) const {
        if (batch_.real == nullptr) {
            const FftDimension line{batch_.length, batch_.count, batch_.count};
            return {{{line, {count, 1, 1}, true, get_spectrum(), get_spectrum()},
                     {line, {count, 1, 1}, false, get_spectrum(), get_spectrum()}}};
        }
        const auto plan = [&](auto* input, auto* output, std::ptrdiff_t input_row_stride,
                              std::ptrdiff_t output_row_stride) {
            return FftPlan<Real>(
                std::array{FftDimension{batch_.rows, input_row_stride, output_row_stride},
                           FftDimension{batch_.length, 1, 1}},
                input, output,
                std::array{FftDimension{count, batch_.rows * input_row_stride, batch_.rows * output_row_stride}});
        };
        return {plan(get_real_grid(), get_spectrum(), batch_.real_row_stride, batch_.spectrum_row_stride),
                plan(get_spectrum(), get_real_grid(), batch_.spectrum_row_stride, batch_.real_row_stride)};
    }

    FftBatch batch_;
    std::shared_ptr<const ParallelExecutor> executor_;
    int chunk_size_;
    std::array<PlanPair, 2> plans_;  ///< For full chunks, and for the remainder.
};

template <class Real>
class BoxSolver final : public Solver {
public:
    BoxSolver(const Parameters& parameters, const Box& box, const BoxArray& spectrum,
              std::shared_ptr<const ParallelExecutor> executor)
        : solver_({parameters, *WindowTable::get(parameters.window)}, box, spectrum), executor_(std::move(executor)) {}

    void run(const ConvolveArgs& args) override {
        const EnergySum sum = solver_.solve(*executor_, args);
        if (args.sums != nullptr) args.sums->mesh = sum;
    }

private:
    SpectrumSolver<Real> solver_;
    std::shared_ptr<const ParallelExecutor> executor_;
};

class HostTransport final : public Transport {
public:
    explicit HostTransport(Communicator& communicator) : communicator_(communicator) {}

    std::byte* buffer(int index, std::size_t bytes) override {
        buffers_.resize(std::max<std::size_t>(buffers_.size(), index + 1));
        return buffers_[index].reserve(bytes);
    }

    void start(Messages sends, Messages receives) override {
        for (const auto& [peer, tag, index, offset, bytes] : receives)
            communicator_.start_receive(peer, tag, buffers_[index].data() + offset, bytes);
        // Each rank starts with the next higher peer, to avoid contention for one receiver.
        const auto first =
            std::ranges::count_if(sends, [&](const Message& message) { return message.peer < communicator_.rank(); });
        for (std::size_t k = 0; k < sends.size(); ++k) {
            const auto& [peer, tag, index, offset, bytes] = sends[(first + k) % sends.size()];
            communicator_.start_send(peer, tag, buffers_[index].data() + offset, bytes);
        }
    }

    void finish_receives(Messages receives) override {
        for (const Message& message : receives) communicator_.finish_receive(message.peer, message.tag);
    }

    void finish_sends(Messages sends, bool /*ends_graph*/) override {
        for (const Message& message : sends) communicator_.finish_send(message.peer, message.tag);
    }

private:
    Communicator& communicator_;
    std::vector<Buffer<std::byte>> buffers_;
};

template <class Real>
class CpuGridOps final : public DistributedGridOps {
public:
    explicit CpuGridOps(std::shared_ptr<const ParallelExecutor> executor) : executor_(std::move(executor)) {}

    std::shared_ptr<void> allocate(std::size_t bytes) override {
        require_memory(static_cast<double>(bytes), "the rank's local grid");
        return {std::memset(cpu::allocate(bytes), 0, bytes), std::free};
    }

    void move(std::span<const BoxMove> moves, bool add) override {
        for (const BoxMove& box_move : moves) {
            const auto get_row = [](const BoxArray& array, int x, int y) {
                return static_cast<Real*>(array.data) + x * array.strides[0] + y * array.strides[1];
            };
            const int length = box_move.size[2];
            const ParallelExecutor executor{
                Box{{}, box_move.size}.points() > kParallelPointThreshold ? executor_->size : 1,
                executor_->pool_adapter};
            executor.for_each(box_move.size[0], [&](int x, int) {
                for (int y = 0; y < box_move.size[1]; ++y) {
                    Real* target = get_row(box_move.target, x, y);
                    if (box_move.source.data == nullptr) {
                        std::fill_n(target, length, Real{0});
                    } else if (add) {
                        std::transform(target, target + length, get_row(box_move.source, x, y), target, std::plus());
                    } else {
                        std::copy_n(get_row(box_move.source, x, y), length, target);
                    }
                }
            });
        }
    }

    std::unique_ptr<Transform> make_transform(const FftBatch& batch) override {
        return std::make_unique<FftwTransform<Real>>(batch, executor_);
    }

    std::unique_ptr<Solver> make_solver(const Parameters& parameters, const Box& box,
                                        const BoxArray& spectrum) override {
        return std::make_unique<BoxSolver<Real>>(parameters, box, spectrum, executor_);
    }

    std::unique_ptr<Transport> make_transport(Communicator& communicator) override {
        return std::make_unique<HostTransport>(communicator);
    }

private:
    static constexpr std::size_t kParallelPointThreshold = 1 << 14;

    std::shared_ptr<const ParallelExecutor> executor_;
};

}  // namespace

template <class Real>
std::unique_ptr<DistributedGridOps> make_grid_ops(const std::shared_ptr<const ParallelExecutor>& executor) {
    return std::make_unique<CpuGridOps<Real>>(executor);
}

template std::unique_ptr<DistributedGridOps> make_grid_ops<float>(const std::shared_ptr<const ParallelExecutor>&);
template std::unique_ptr<DistributedGridOps> make_grid_ops<double>(const std::shared_ptr<const ParallelExecutor>&);

}  // namespace ewaldine::cpu
