#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "core/fail.hpp"
#include "distributed/collective_check.hpp"

namespace ewaldine {
namespace {

constexpr int kMaxThreads = 4096;

/// A rank's messages from other threads. A send copies its data here, so it completes immediately.
struct Mailbox {
    std::mutex mutex;
    std::condition_variable changed;
    std::map<std::pair<int, int>, std::deque<std::vector<std::byte>>> messages;  ///< By sender and tag.
    std::vector<bool> is_disconnected;                                           ///< By sender.
};

class ThreadRank {
public:
    ThreadRank(std::shared_ptr<std::vector<Mailbox>> mailboxes, int rank)
        : mailboxes_(std::move(mailboxes)), rank_(rank) {}
    ThreadRank(const ThreadRank&) = delete;
    ThreadRank& operator=(const ThreadRank&) = delete;

    ~ThreadRank() {
        for (Mailbox& mailbox : *mailboxes_) {
            const std::scoped_lock lock(mailbox.mutex);
            mailbox.is_disconnected[rank_] = true;
            mailbox.changed.notify_all();
        }
    }

    std::uint64_t start(bool sends, int peer, int tag, void* data, int bytes) {
        auto* first = static_cast<std::byte*>(data);
        if (!sends) return receives_.emplace(++last_ticket_, Receive{{peer, tag}, {first, first + bytes}}).first->first;
        std::vector<std::byte> message(first, first + bytes);
        Mailbox& mailbox = (*mailboxes_)[peer];
        const std::scoped_lock lock(mailbox.mutex);
        mailbox.messages[{rank_, tag}].push_back(std::move(message));
        mailbox.changed.notify_all();
        return 0;
    }

    /// Returns false if the sender has disconnected.
    bool finish(std::uint64_t ticket, bool blocks, int& done) {
        done = 1;
        if (ticket == 0) return true;
        const Receive receive = receives_.at(ticket);
        Mailbox& mailbox = (*mailboxes_)[rank_];
        std::unique_lock lock(mailbox.mutex);
        auto& queue = mailbox.messages[receive.source];
        const auto is_resolved = [&] { return !queue.empty() || mailbox.is_disconnected[receive.source.first]; };
        if (blocks) mailbox.changed.wait(lock, is_resolved);
        done = queue.empty() ? 0 : 1;
        if (done == 0) return !is_resolved();
        const std::vector<std::byte> message = std::move(queue.front());
        queue.pop_front();
        lock.unlock();
        receives_.erase(ticket);
        std::memcpy(receive.target.data(), message.data(), std::min(message.size(), receive.target.size()));
        return true;
    }

private:
    struct Receive {
        std::pair<int, int> source;
        std::span<std::byte> target;
    };

    std::shared_ptr<std::vector<Mailbox>> mailboxes_;
    int rank_;
    std::uint64_t last_ticket_ = 0;
    std::map<std::uint64_t, Receive> receives_;
};

}  // namespace

Ranks::Ranks(const ewaldine_messenger& messenger) {
    require(messenger.start != nullptr && messenger.finish != nullptr && messenger.destroy != nullptr,
            "the messenger lacks a function: start, finish and destroy must not be null");
    require(messenger.rank >= 0 && messenger.rank < messenger.size,
            "there are no ranks: the communicator is null, or MPI is not initialised");
    shared_ = std::make_shared<Shared>(messenger);
}

std::vector<Ranks> Ranks::threads(int count) {
    require(count > 0 && count <= kMaxThreads, "the number of ranks must be from 1 to ", kMaxThreads, ", not ", count);
    const auto mailboxes = std::make_shared<std::vector<Mailbox>>(count);
    for (Mailbox& mailbox : *mailboxes) mailbox.is_disconnected.resize(count);
    std::vector<Ranks> ranks;
    ranks.reserve(count);
    for (int rank = 0; rank < count; ++rank) {
        ranks.emplace_back(ewaldine_messenger{
            new ThreadRank(mailboxes, rank), rank, count, 0, 1,
            [](void* context, int sends, int peer, int tag, void* data, int bytes, std::uint64_t* ticket) {
                *ticket = static_cast<ThreadRank*>(context)->start(sends != 0, peer, tag, data, bytes);
                return 0;
            },
            [](void* context, std::uint64_t ticket, int blocks, int* done) {
                return static_cast<ThreadRank*>(context)->finish(ticket, blocks != 0, *done) ? 0 : 1;
            },
            [](void* context) { delete static_cast<ThreadRank*>(context); }});
    }
    return ranks;
}

int Ranks::rank() const { return shared_->messenger.rank; }
int Ranks::size() const { return shared_->messenger.size; }

void Ranks::fail(const Error& error) const {
    Communicator communicator(*this);
    distributed::run_checked_collective(communicator, communicator.get_world_group(), distributed::Call::Step,
                                        [&](distributed::CollectiveCheck&) { throw error; });
    throw error;
}

}  // namespace ewaldine
