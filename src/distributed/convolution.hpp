#pragma once

#include "distributed/reshape.hpp"

namespace ewaldine::distributed {

/// The convolution of the charge that the ranks' patches hold. Each patch gets its part of the potential.
class Convolution {
public:
    Convolution(const DeviceQueue& queue, DistributedGridOps& grid_ops, const Group& group,
                const Parameters& parameters, Precision precision, const Decomposition& decomposition);

    /// Plans the halo exchange for all ranks' `patches`, and reserves the transport's buffers.
    void connect(Transport& transport, std::span<const RankBox> patches);

    /// Returns whether this rank contributes to the sums.
    bool run(Transport& transport, const ConvolveArgs& args, std::span<const BoxArray> patches);

    [[nodiscard]] std::size_t bytes() const { return array_bytes_ + buffer_bytes_[0] + buffer_bytes_[1]; }

private:
    /// One distribution of the spectrum, the FFT that is done in it, and the transposes from and to the previous stage.
    struct FftStage {
        BoxArray spectrum;
        std::unique_ptr<Transform> transform{};
        std::optional<Reshape> transpose_in{};
        std::optional<Reshape> transpose_out{};
    };

    void* allocate(std::size_t real_count);
    void add_lines(int axis);
    [[nodiscard]] Reshape make_reshape(std::span<const RankBox> from, std::span<const RankBox> to, int width) const;

    template <class GetBox>
    [[nodiscard]] std::vector<RankBox> get_rank_boxes(const GetBox& get_box) const {
        std::vector<RankBox> boxes;
        boxes.reserve(group_.size());
        for (int index = 0; index < group_.size(); ++index) boxes.push_back({group_.members[index], get_box(index)});
        return boxes;
    }

    [[nodiscard]] bool is_replicated() const { return decomposition_.layout() == Layout::Replicated; }
    [[nodiscard]] int rank() const { return group_.members[group_.index]; }

    const DeviceQueue& queue_;
    DistributedGridOps& grid_ops_;
    const Group& group_;
    Precision precision_;
    Decomposition decomposition_;
    std::vector<std::shared_ptr<void>> arrays_;
    std::size_t array_bytes_ = 0;
    std::array<std::size_t, 2> buffer_bytes_{};
    BoxArray points_;  ///< The real points that it transforms: its own or, if they are replicated, all.
    BoxArray local_points_;
    int last_axis_ = 2;
    std::vector<FftStage> stages_;
    std::unique_ptr<Solver> solver_;
    std::optional<Reshape> reduce_halos_;
    std::optional<Reshape> replicate_;
    std::optional<Reshape> scatter_halos_;
};

}  // namespace ewaldine::distributed
