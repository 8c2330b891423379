#include "backend/communicator.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

#include "core/fail.hpp"

namespace ewaldine {
namespace {

constexpr int kTags = static_cast<int>(Tag::kCount);
constexpr std::size_t kLargestMessage = 1 << 30;

void check(int status, int peer) {
    if (status != 0)
        fail(ErrorCode::Communication, "a message to or from rank ", peer, " failed with status ", status,
             "; that rank may be gone");
}

}  // namespace

Communicator::Communicator(const Ranks& ranks)
    : ranks_(ranks), world_group_{std::vector<int>(ranks.size()), ranks.rank()} {
    std::ranges::iota(world_group_.members, 0);
}

void Communicator::reserve_tags() { first_tag_ = kTags * (1 + ranks_.shared().tag_blocks++ % (32768 / kTags - 1)); }

void Communicator::start(bool sends, int peer, Tag tag, void* data, std::size_t bytes) {
    // Calls that all ranks make share a tag, so that Ranks::fail can take part in any of them.
    const int number = tag == Tag::Group ? 0 : first_tag_ + static_cast<int>(tag);
    for (std::size_t first = 0; first < bytes; first += kLargestMessage) {
        Pending pending{sends, peer, tag, 0};
        check(messenger().start(messenger().context, sends ? 1 : 0, peer, number, static_cast<std::byte*>(data) + first,
                                static_cast<int>(std::min(bytes - first, kLargestMessage)), &pending.ticket),
              peer);
        pending_.push_back(pending);
        traffic.messages += sends ? 1 : 0;
    }
    traffic.bytes += sends ? bytes : 0;
}

bool Communicator::is_done(const Pending& pending, bool blocks) const {
    int done = 0;
    check(messenger().finish(messenger().context, pending.ticket, blocks ? 1 : 0, &done), pending.peer);
    return done != 0;
}

void Communicator::finish(bool sends, int peer, Tag tag) {
    const auto matches = [&](const Pending& one) { return one.sends == sends && one.peer == peer && one.tag == tag; };
    for (auto found = std::ranges::find_if(pending_, matches); found != pending_.end();
         found = std::ranges::find_if(pending_, matches)) {
        const Pending pending = *found;
        pending_.erase(found);
        static_cast<void>(is_done(pending, true));
    }
}

int Communicator::finish_any_receive(Tag tag) {
    const auto start = std::chrono::steady_clock::now();
    for (;;) {
        for (auto pending = pending_.begin(); pending != pending_.end(); ++pending) {
            if (pending->sends || pending->tag != tag || !is_done(*pending, false)) continue;
            const int peer = pending->peer;
            pending_.erase(pending);
            return peer;
        }
        // After 50 ms, sleep instead of spinning.
        if (std::chrono::steady_clock::now() - start < std::chrono::milliseconds(50)) {
            std::this_thread::yield();
        } else {
            std::this_thread::sleep_for(std::chrono::microseconds(200));
        }
    }
}

void Communicator::send(int peer, Tag tag, const void* data, std::size_t bytes) {
    start_send(peer, tag, data, bytes);
    finish_send(peer, tag);
}

void Communicator::receive(int peer, Tag tag, void* data, std::size_t bytes) {
    start_receive(peer, tag, data, bytes);
    finish_receive(peer, tag);
}

void Communicator::shift(const Group& group, int distance, const void* source, void* target, std::size_t bytes) {
    const Tag tag = group.size() == world_group_.size() ? Tag::Group : Tag::Subgroup;
    const int after = group.members[(group.index + distance) % group.size()];
    start_receive(after, tag, target, bytes);
    send(group.members[(group.index + group.size() - distance) % group.size()], tag, source, bytes);
    finish_receive(after, tag);
}

void Communicator::all_max(const Group& group, std::span<double> values) {
    incoming_.resize(values.size());
    for (int distance = 1; distance < group.size(); distance *= 2) {
        shift(group, distance, values.data(), incoming_.data(), values.size_bytes());
        for (std::size_t k = 0; k < values.size(); ++k) values[k] = std::max(values[k], incoming_[k]);
    }
}

/// Bruck's method: each round doubles the run of members, from this one on, whose values it holds.
void Communicator::all_gather_bytes(const Group& group, std::span<const std::byte> local, std::span<std::byte> all) {
    std::ranges::copy(local, all.begin());
    for (int held = 1; held < group.size(); held *= 2)
        shift(group, held, all.data(), all.data() + held * local.size(),
              std::min(held, group.size() - held) * local.size());
    std::ranges::rotate(all, all.end() - static_cast<std::ptrdiff_t>(group.index * local.size()));
}

}  // namespace ewaldine
