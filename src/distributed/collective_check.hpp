// Propagates errors between ranks. Every collective call starts with this check, so invalid input cannot cause a
// deadlock.
#pragma once

#include <functional>

#include "backend/communicator.hpp"

namespace ewaldine::distributed {

/// An error in a form that can be sent.
struct Failure {
    bool has_failed = false;
    ErrorCode code = ErrorCode::InvalidInput;
    std::array<char, 400> message{};

    /// Runs `action`, and returns what it throws, prefixed with `rank` unless that is negative.
    static Failure capture(int rank, const std::function<void()>& action);
    void rethrow() const;
};

enum class Call { Choose, Connect, SetCell, SetParameters, Step, Prepare, Close };

struct CollectiveCheck {
    /// Hashes that must be equal on all ranks.
    enum Digest { kCall, kCell, kParameters, kRequest, kDigests };
    /// Values that are reduced to their maximum over the ranks.
    enum Maximum {
        kChanged,
        kNeedsSums,
        kNeedsVirial,
        kNeedsOutputs,
        kNeedsPotentials,
        kTop,
        kMinusBottom,
        kCheckDue,
        kMaxima
    };

    explicit CollectiveCheck(Call call);

    void hash_combine(Digest digest, std::initializer_list<double> values);
    void add(const Cell& cell);
    void add(const Parameters& parameters);
    void update_max(Maximum maximum, double value) { maxima[maximum] = std::max(maxima[maximum], value); }
    /// Merges the maxima of `other`. Throws if its digests differ.
    void merge(const CollectiveCheck& other);

    [[nodiscard]] bool any(Maximum maximum) const { return maxima[maximum] > 0; }

    std::array<double, kDigests> digests{};
    std::array<double, kMaxima> maxima{};
};

/// Runs `action`, which fills in the check, and all-reduces that. Throws on every member if it throws on one, or if
/// their digests differ. Errors are prefixed with their rank, unless `has_rank_prefix`.
CollectiveCheck run_checked_collective(Communicator& communicator, const Group& group, Call call,
                                       const std::function<void(CollectiveCheck&)>& action,
                                       bool has_rank_prefix = false);

}  // namespace ewaldine::distributed
