#include "distributed/convolution.hpp"

#include <algorithm>

namespace ewaldine::distributed {

Convolution::Convolution(const DeviceQueue& queue, DistributedGridOps& grid_ops, const Group& group,
                         const Parameters& parameters, Precision precision, const Decomposition& decomposition)
    : queue_(queue), grid_ops_(grid_ops), group_(group), precision_(precision), decomposition_(decomposition) {
    const Box global_box{{}, decomposition.grid()};
    const Box local = decomposition.get_real_box(group.index);
    const auto [planes, rows, length] = (is_replicated() ? global_box : local).size;
    // Every row starts aligned.
    const std::ptrdiff_t real_row_stride = round_up(length, 8);
    const std::ptrdiff_t spectrum_row_stride = round_up(length / 2 + 1, 4);
    points_ = local_points_ = {allocate(real_row_stride * planes * rows), {rows * real_row_stride, real_row_stride}};
    FftStage& first = stages_.emplace_back(FftStage{{allocate(2 * spectrum_row_stride * planes * rows),
                                                     {2 * rows * spectrum_row_stride, 2 * spectrum_row_stride}}});
    const bool pencils = decomposition.layout() == Layout::Pencils;
    if (planes * rows > 0)
        first.transform =
            grid_ops.make_transform({pencils ? planes * rows : planes, pencils ? 1 : rows, length, first.spectrum.data,
                                     points_.data, spectrum_row_stride, real_row_stride});

    Box solver_box = decomposition.get_spectrum_box(group.index, 0);
    if (is_replicated()) {
        local_points_.data =
            queue.offset_address(points_.data, local.first[0] * points_.strides[0] * get_element_bytes(precision));
        replicate_ = make_reshape(get_rank_boxes([&](int index) { return decomposition.get_real_box(index); }),
                                  get_rank_boxes([&](int) { return global_box; }), 1);
        const BoxArray spectrum = first.spectrum;
        stages_.push_back({spectrum, grid_ops.make_transform(
                                         {static_cast<int>(rows * spectrum_row_stride), 1, planes, spectrum.data})});
        solver_box = {{}, decomposition.half_spectrum()};
    } else {
        if (pencils) add_lines(1);
        add_lines(0);
    }
    if (solver_box.points() > 0) solver_ = grid_ops.make_solver(parameters, solver_box, stages_.back().spectrum);
}

void* Convolution::allocate(std::size_t real_count) {
    const std::size_t bytes = std::max<std::size_t>(real_count, 1) * get_element_bytes(precision_);
    array_bytes_ += bytes;
    return arrays_.emplace_back(grid_ops_.allocate(bytes)).get();
}

Reshape Convolution::make_reshape(std::span<const RankBox> from, std::span<const RankBox> to, int width) const {
    return {rank(), from, to, width == 1 ? decomposition_.grid() : decomposition_.half_spectrum(), width, precision_};
}

/// The axis varies slowest, so that all lines are one batch.
void Convolution::add_lines(int axis) {
    const Box box = decomposition_.get_spectrum_box(group_.index, axis);
    const int lines = box.size[1 - axis] * box.size[2];
    FftStage stage{{allocate(2 * box.points()), {}}};
    stage.spectrum.strides[axis] = std::ptrdiff_t{2} * lines;
    stage.spectrum.strides[1 - axis] = std::ptrdiff_t{2} * box.size[2];
    if (lines > 0) stage.transform = grid_ops_.make_transform({lines, 1, box.size[axis], stage.spectrum.data});
    const std::vector<RankBox> before =
        get_rank_boxes([&](int index) { return decomposition_.get_spectrum_box(index, last_axis_); });
    const std::vector<RankBox> after =
        get_rank_boxes([&](int index) { return decomposition_.get_spectrum_box(index, axis); });
    stage.transpose_in = make_reshape(before, after, 2);
    stage.transpose_out = make_reshape(after, before, 2);
    stages_.push_back(std::move(stage));
    last_axis_ = axis;
}

void Convolution::connect(Transport& transport, std::span<const RankBox> patches) {
    const std::vector<RankBox> owners = get_rank_boxes([&](int index) { return decomposition_.get_real_box(index); });
    reduce_halos_ = make_reshape(patches, owners, 1);
    const std::vector<RankBox> global_box{{rank(), {{}, decomposition_.grid()}}};
    scatter_halos_ = is_replicated()
                         ? make_reshape(global_box, std::ranges::equal_range(patches, rank(), {}, &RankBox::rank), 1)
                         : make_reshape(owners, patches, 1);

    buffer_bytes_ = {};
    const auto reserve_for = [&](const std::optional<Reshape>& exchange) {
        for (int k = 0; k < 2 && exchange; ++k)
            buffer_bytes_[k] = std::max(buffer_bytes_[k], exchange->buffer_bytes()[k]);
    };
    for (const auto* exchange : {&reduce_halos_, &replicate_, &scatter_halos_}) reserve_for(*exchange);
    for (const FftStage& stage : stages_) {
        reserve_for(stage.transpose_in);
        reserve_for(stage.transpose_out);
    }
    for (int k = 0; k < 2; ++k) transport.buffer(k, buffer_bytes_[k]);
}

bool Convolution::run(Transport& transport, const ConvolveArgs& args, std::span<const BoxArray> patches) {
    const auto move = [&](std::optional<Reshape>& transpose, const BoxArray& from, const BoxArray& to) {
        if (transpose) transpose->run(queue_, grid_ops_, transport, {&from, 1}, {&to, 1}, false);
    };
    const BoxMove clear{{}, local_points_, decomposition_.get_real_box(group_.index).size};
    grid_ops_.move({&clear, 1}, false);
    reduce_halos_->run(queue_, grid_ops_, transport, patches, {&local_points_, 1}, true);
    move(replicate_, local_points_, points_);
    for (std::size_t k = 0; k < stages_.size(); ++k) {
        if (k > 0) move(stages_[k].transpose_in, stages_[k - 1].spectrum, stages_[k].spectrum);
        if (stages_[k].transform) stages_[k].transform->run(true);
    }
    if (solver_) solver_->run(args);
    for (std::size_t k = stages_.size(); args.needs_potential && k-- > 0;) {
        if (stages_[k].transform) stages_[k].transform->run(false);
        if (k > 0) move(stages_[k].transpose_out, stages_[k].spectrum, stages_[k - 1].spectrum);
    }
    if (args.needs_potential) scatter_halos_->run(queue_, grid_ops_, transport, {&points_, 1}, patches, false);
    return solver_ && (!is_replicated() || group_.index == 0);
}

}  // namespace ewaldine::distributed
