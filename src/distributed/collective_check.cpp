#include "distributed/collective_check.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>

#include "core/fail.hpp"

namespace ewaldine::distributed {
namespace {

void require_equal_digest(int digest, bool is_equal) {
    constexpr std::array<const char*, CollectiveCheck::kDigests> kMismatchMessages{
        "are not in the same call, or some clients have shut down", "have different cells",
        "have different parameters, or different options",
        "ask for different terms or weights, or only some are capturing a graph"};
    require(is_equal, "the ranks ", kMismatchMessages[digest]);
}

}  // namespace

Failure Failure::capture(int rank, const std::function<void()>& action) {
    const auto make_failure = [&](ErrorCode kind, const char* text) {
        Failure result{true, kind, {}};
        std::snprintf(result.message.data(), result.message.size(), "%s%s",
                      rank < 0 ? "" : concatenate("rank ", rank, ": ").c_str(), text);
        return result;
    };
    try {
        action();
        return {};
    } catch (const Error& error) {
        return make_failure(error.code(), error.what());
    } catch (const std::bad_alloc&) {
        return make_failure(ErrorCode::OutOfMemory, "host memory ran out");
    }
}

void Failure::rethrow() const {
    if (has_failed) throw Error(code, message.data());
}

CollectiveCheck::CollectiveCheck(Call call) {
    digests[kCall] = static_cast<double>(call);
    maxima[kTop] = maxima[kMinusBottom] = -HUGE_VAL;
}

void CollectiveCheck::hash_combine(Digest digest, std::initializer_list<double> values) {
    for (const double value : values) {
        // Adding zero drops a zero's sign. A double holds the 52 bits that are kept.
        std::uint64_t bits =
            std::bit_cast<std::uint64_t>(value + 0.0) + 3 * static_cast<std::uint64_t>(digests[digest]);
        for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 29) * 0x9E3779B97F4A7C15U + 1;
        digests[digest] = static_cast<double>(bits >> 12);
    }
}

void CollectiveCheck::add(const Cell& cell) {
    for (const auto& [x, y, z] : cell.vectors()) hash_combine(kCell, {x, y, z, 1.0 * cell.open_axis().value_or(-1)});
}

void CollectiveCheck::add(const Parameters& parameters) {
    const auto& [split, window, grid, promise, slab, skin] = parameters;
    const auto to_double = [](auto value) { return static_cast<double>(value); };
    hash_combine(kParameters, {to_double(split.kind), split.cutoff, split.alpha, split.bandwidth,
                               to_double(split.interaction), to_double(window.kind), to_double(window.order),
                               to_double(window.smoothness), window.shape, to_double(grid[0]), to_double(grid[1]),
                               to_double(grid[2]), slab ? slab->thickness : 0, slab ? slab->height : 0});
    // The promise's cell sets the grid's axes.
    for (const auto& [x, y, z] : promise ? promise->cell : Matrix{}) hash_combine(kParameters, {x, y, z});
}

void CollectiveCheck::merge(const CollectiveCheck& other) {
    for (int k = 0; k < kDigests; ++k) require_equal_digest(k, digests[k] == other.digests[k]);
    for (int k = 0; k < kMaxima; ++k) maxima[k] = std::max(maxima[k], other.maxima[k]);
}

CollectiveCheck run_checked_collective(Communicator& communicator, const Group& group, Call call,
                                       const std::function<void(CollectiveCheck&)>& action, bool has_rank_prefix) {
    CollectiveCheck check(call);
    const Failure failure = Failure::capture(has_rank_prefix ? -1 : communicator.rank(), [&] { action(check); });

    constexpr int kDigests = CollectiveCheck::kDigests;
    std::array<double, 2 * kDigests + CollectiveCheck::kMaxima + 1> values{};
    for (int k = 0; k < kDigests; ++k) values[kDigests + k] = -(values[k] = check.digests[k]);
    std::ranges::copy(check.maxima, values.begin() + 2 * kDigests);
    values.back() = failure.has_failed ? 1 : 0;
    communicator.all_max(group, values);

    if (values.back() > 0) {
        for (const Failure& rank_failure : communicator.all_gather<Failure>(group, {&failure, 1}))
            rank_failure.rethrow();
    }
    for (int k = 0; k < kDigests; ++k) require_equal_digest(k, values[k] == -values[kDigests + k]);
    std::copy_n(values.begin() + 2 * kDigests, CollectiveCheck::kMaxima, check.maxima.begin());
    return check;
}

}  // namespace ewaldine::distributed
