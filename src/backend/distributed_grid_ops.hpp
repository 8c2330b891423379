// The device operations for a distributed grid, other than spreading and gathering.
#pragma once

#include "backend/communicator.hpp"
#include "backend/stage_args.hpp"

namespace ewaldine {

/// Some points of a periodic grid. They may run on past its end.
struct Box {
    Int3 first{};
    Int3 size{};

    [[nodiscard]] std::size_t points() const { return std::size_t{1} * size[0] * size[1] * size[2]; }
    bool operator==(const Box&) const = default;
};

/// A box's values, whose rows along z are dense. The strides of x and y count real numbers.
struct BoxArray {
    void* data = nullptr;
    std::array<std::ptrdiff_t, 2> strides{};
};

struct BoxMove {
    BoxArray source;  ///< Without data it is zero.
    BoxArray target;
    Int3 size;  ///< In real numbers along z.
};

/// Many transforms of one shape.
struct FftBatch {
    /// Between `real` and `spectrum`: `count` planes of this many rows, each of `length` points. Without `real`, in
    /// place: lines of `length` complex numbers that are `count` apart.
    int count;
    int rows;
    int length;
    void* spectrum;
    void* real = nullptr;
    std::ptrdiff_t spectrum_row_stride = 0;  ///< In complex numbers.
    std::ptrdiff_t real_row_stride = 0;
};

/// Neither direction is normalised, and each may destroy its input.
class Transform {
public:
    virtual ~Transform() = default;
    virtual void run(bool forward) = 0;
};

class Solver {
public:
    virtual ~Solver() = default;
    /// Multiplies its box of the spectrum by the influence function. Writes their share of the mesh's sums.
    virtual void run(const ConvolveArgs& args) = 0;
};

/// A range of one of a transport's buffers, to send to or receive from a peer.
struct Message {
    int peer;
    Tag tag;
    int buffer;
    std::size_t offset;
    std::size_t bytes;
};

/// Identifies a rank's host, process and device memory to its peers.
struct PeerInfo {
    bool on_gpu = false;
    std::uint64_t node = 0;
    std::uint64_t process = 0;
    std::uint64_t export_id = 0;          ///< Names the lock that importers of its memory hold.
    std::array<std::byte, 128> sample{};  ///< IPC handles with which peers test direct access.
};

/// Moves a device's memory between ranks, in the order of its stream. A put with a signal would fit too: `start` would
/// put, and `finish_receives` wait for the signals.
class Transport {
public:
    using Messages = std::span<const Message>;

    virtual ~Transport() = default;

    [[nodiscard]] virtual PeerInfo get_peer_info() { return {}; }
    /// Whether it can copy from all the GPUs of its node.
    [[nodiscard]] virtual bool can_access_peers(std::span<const PeerInfo> /*ranks*/) { return true; }
    virtual void choose(TransportKind /*kind*/, std::span<const PeerInfo> /*ranks*/) {}

    /// Unmaps the memory of a peer that will send nothing more, so that the peer can free it.
    virtual void disconnect(int /*peer*/) {}

    /// Whether a graph can hold its messages.
    [[nodiscard]] virtual bool can_be_captured() const { return false; }

    /// Returns at least `bytes` of device memory. Reallocation does not preserve the contents.
    virtual std::byte* buffer(int index, std::size_t bytes) = 0;

    /// The work so far has filled the sends, and is done with the receives' memory. This never blocks.
    /// Returns whether `start` will wait for that work.
    virtual bool prepare(Messages /*sends*/, Messages /*receives*/) { return false; }
    virtual void start(Messages sends, Messages receives) = 0;
    /// Orders later work after the receives.
    virtual void finish_receives(Messages receives) = 0;
    /// Later work may overwrite what was sent. All have one tag. With `ends_graph`, a graph that was being captured may
    /// have ended.
    virtual void finish_sends(Messages sends, bool ends_graph) = 0;
};

/// Halos, transposes and line FFTs in one precision, on the stream of the queue that created it. Call all but
/// `make_transport` within DeviceQueue::run. The objects that it creates must not outlive that queue and all its
/// siblings.
class DistributedGridOps {
public:
    virtual ~DistributedGridOps() = default;

    /// Returns zero-filled device memory, which the caller owns.
    virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
    /// Copies may not overlap. Additions are done in their order. While an error is pending, all targets become NaN.
    virtual void move(std::span<const BoxMove> moves, bool add) = 0;
    virtual std::unique_ptr<Transform> make_transform(const FftBatch& batch) = 0;
    /// `box` is part of the half spectrum, and `spectrum` holds it.
    virtual std::unique_ptr<Solver> make_solver(const Parameters& parameters, const Box& box,
                                                const BoxArray& spectrum) = 0;
    virtual std::unique_ptr<Transport> make_transport(Communicator& communicator) = 0;
};

}  // namespace ewaldine
