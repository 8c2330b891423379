#include "distributed/reshape.hpp"

#include <algorithm>

namespace ewaldine::distributed {

// The lists are in the order of their ranks, and both ends lay a message out by source and then by target.
Reshape::Reshape(int rank, std::span<const RankBox> sources, std::span<const RankBox> targets, const Int3& period,
                 int width, Precision precision)
    : width_(width), real_bytes_(get_element_bytes(precision)) {
    const auto connect = [&](Direction& direction, int peer, int from, int to) {
        const std::span<const RankBox> source_boxes = std::ranges::equal_range(sources, from, {}, &RankBox::rank);
        const std::span<const RankBox> target_boxes = std::ranges::equal_range(targets, to, {}, &RankBox::rank);
        for (int source = 0; source < std::ssize(source_boxes); ++source) {
            for (int target = 0; target < std::ssize(target_boxes); ++target) {
                for (const Overlap& overlap : find_overlaps(source_boxes[source].box, target_boxes[target].box, period))
                    add(direction, peer,
                        {from == rank ? source : kInBuffer, to == rank ? target : kInBuffer, overlap, 0});
            }
        }
    };
    for (int peer = 0; peer <= std::max(sources.back().rank, targets.back().rank); ++peer) {
        connect(incoming_, peer, peer, rank);
        if (peer != rank) connect(outgoing_, peer, rank, peer);
    }
}

void Reshape::add(Direction& direction, int peer, Piece piece) const {
    if (piece.source == kInBuffer || piece.target == kInBuffer) {
        if (direction.messages.empty() || direction.messages.back().peer != peer)
            direction.messages.push_back({peer, Tag::Grid, &direction == &outgoing_ ? 0 : 1, direction.bytes, 0});
        const std::size_t bytes = Box{{}, piece.overlap.size}.points() * width_ * real_bytes_;
        piece.offset = direction.bytes;
        direction.bytes += bytes;
        direction.messages.back().bytes += bytes;
    }
    direction.pieces.push_back(piece);
}

void Reshape::move(const DeviceQueue& queue, DistributedGridOps& grid_ops, const Direction& direction,
                   std::byte* buffer, std::span<const BoxArray> sources, std::span<const BoxArray> targets, bool add) {
    moves_.clear();
    for (const Piece& piece : direction.pieces) {
        const Int3 size{piece.overlap.size[0], piece.overlap.size[1], piece.overlap.size[2] * width_};
        const auto get_subarray = [&](std::span<const BoxArray> arrays, int index, const Int3& origin) -> BoxArray {
            if (index == kInBuffer)
                return {queue.get_element_address(buffer, static_cast<std::ptrdiff_t>(piece.offset)),
                        {std::ptrdiff_t{size[1]} * size[2], size[2]}};
            const auto& [data, strides] = arrays[index];
            return {queue.offset_address(
                        data, (origin[0] * strides[0] + origin[1] * strides[1] + origin[2] * width_) * real_bytes_),
                    strides};
        };
        const BoxMove box_move{get_subarray(sources, piece.source, piece.overlap.in_first),
                               get_subarray(targets, piece.target, piece.overlap.in_second), size};
        if (box_move.source.data != box_move.target.data) moves_.push_back(box_move);
    }
    grid_ops.move(moves_, add);
}

void Reshape::run(const DeviceQueue& queue, DistributedGridOps& grid_ops, Transport& transport,
                  std::span<const BoxArray> sources, std::span<const BoxArray> targets, bool add) {
    move(queue, grid_ops, outgoing_, transport.buffer(0, outgoing_.bytes), sources, targets, false);
    std::byte* receive_buffer = transport.buffer(1, incoming_.bytes);
    transport.prepare(outgoing_.messages, incoming_.messages);
    transport.start(outgoing_.messages, incoming_.messages);
    transport.finish_receives(incoming_.messages);
    move(queue, grid_ops, incoming_, receive_buffer, sources, targets, add);
    transport.finish_sends(outgoing_.messages, false);
}

}  // namespace ewaldine::distributed
