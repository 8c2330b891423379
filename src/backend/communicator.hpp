// Messages between ranks, and the collective operations that are made of them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ewaldine/distributed.hpp"

namespace ewaldine {

struct Ranks::Shared {
    explicit Shared(const ewaldine_messenger& given) : messenger(given) {}
    Shared(const Shared&) = delete;
    Shared& operator=(const Shared&) = delete;
    ~Shared() { messenger.destroy(messenger.context); }

    ewaldine_messenger messenger;
    int tag_blocks = 0;  ///< Reserved so far, one for each object on these ranks.
};

enum class Tag {
    Group,
    Subgroup,
    Grid,
    Header,
    Details,
    Atoms,
    Reply,
    Energies,
    Forces,
    GridDone,
    AtomsDone,
    ForcesDone,
    Receipt,
    kCount
};

/// Some of the ranks, in rising order.
struct Group {
    std::vector<int> members;
    int index = 0;  ///< This rank's.

    [[nodiscard]] int size() const { return static_cast<int>(members.size()); }
};

/// For each peer and tag, one send and one receive may be pending.
class Communicator {
public:
    explicit Communicator(const Ranks& ranks);

    /// Collective. Separates this communicator's tags from those of others on the same ranks.
    void reserve_tags();

    [[nodiscard]] const ewaldine_messenger& messenger() const { return ranks_.shared().messenger; }
    [[nodiscard]] int rank() const { return messenger().rank; }
    [[nodiscard]] const Group& get_world_group() const { return world_group_; }

    void start_send(int peer, Tag tag, const void* data, std::size_t bytes) {
        start(true, peer, tag, const_cast<void*>(data), bytes);
    }
    void start_receive(int peer, Tag tag, void* data, std::size_t bytes) { start(false, peer, tag, data, bytes); }
    /// These return at once if there is nothing to finish.
    void finish_send(int peer, Tag tag) { finish(true, peer, tag); }
    void finish_receive(int peer, Tag tag) { finish(false, peer, tag); }
    /// Finishes one of the short receives with this tag, and returns its peer.
    int finish_any_receive(Tag tag);

    void send(int peer, Tag tag, const void* data, std::size_t bytes);
    void receive(int peer, Tag tag, void* data, std::size_t bytes);

    void all_max(const Group& group, std::span<double> values);
    void barrier(const Group& group) {
        double nothing = 0;
        all_max(group, {&nothing, 1});
    }

    /// Every member's values, in the group's order. All must have as many.
    template <class T>
    std::vector<T> all_gather(const Group& group, std::span<const T> local) {
        static_assert(std::is_trivially_copyable_v<T>);
        std::vector<T> all(local.size() * group.size());
        all_gather_bytes(group, std::as_bytes(local), std::as_writable_bytes(std::span(all)));
        return all;
    }

    Traffic traffic;

private:
    struct Pending {
        bool sends;
        int peer;
        Tag tag;
        std::uint64_t ticket;
    };

    void start(bool sends, int peer, Tag tag, void* data, std::size_t bytes);
    void finish(bool sends, int peer, Tag tag);
    [[nodiscard]] bool is_done(const Pending& pending, bool blocks) const;
    /// Sends to the member that is `distance` before this one, and receives from the one as far after.
    void shift(const Group& group, int distance, const void* source, void* target, std::size_t bytes);
    void all_gather_bytes(const Group& group, std::span<const std::byte> local, std::span<std::byte> all);

    Ranks ranks_;
    Group world_group_;
    int first_tag_ = 0;
    std::vector<Pending> pending_;
    std::vector<double> incoming_;
};

}  // namespace ewaldine
