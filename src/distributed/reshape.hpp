#pragma once

#include "backend/device_queue.hpp"
#include "distributed/decomposition.hpp"

namespace ewaldine::distributed {

struct RankBox {
    int rank;
    Box box;
};

/// Moves values from one set of boxes to another, with one message for each peer. It is both the exchange of halos,
/// however wide, and the transpose.
class Reshape {
public:
    /// All ranks give the same lists. A point has `width` real numbers.
    Reshape(int rank, std::span<const RankBox> sources, std::span<const RankBox> targets, const Int3& period, int width,
            Precision precision);

    /// What the transport's buffers 0 and 1 must hold, in bytes.
    [[nodiscard]] std::array<std::size_t, 2> buffer_bytes() const { return {outgoing_.bytes, incoming_.bytes}; }

    /// The arrays are of this rank's boxes, in their order. Sums run in the sources' order, however messages arrive.
    void run(const DeviceQueue& queue, DistributedGridOps& grid_ops, Transport& transport,
             std::span<const BoxArray> sources, std::span<const BoxArray> targets, bool add);

private:
    static constexpr int kInBuffer = -1;

    struct Piece {
        int source;  ///< Among this rank's boxes.
        int target;
        Overlap overlap;
        std::size_t offset;  ///< In the buffer.
    };

    struct Direction {
        std::vector<Piece> pieces;
        std::vector<Message> messages;
        std::size_t bytes = 0;
    };

    void add(Direction& direction, int peer, Piece piece) const;
    void move(const DeviceQueue& queue, DistributedGridOps& grid_ops, const Direction& direction, std::byte* buffer,
              std::span<const BoxArray> sources, std::span<const BoxArray> targets, bool add);

    int width_;
    std::ptrdiff_t real_bytes_;
    Direction outgoing_;
    Direction incoming_;  ///< With the pieces that stay on this rank.
    std::vector<BoxMove> moves_;
};

}  // namespace ewaldine::distributed
