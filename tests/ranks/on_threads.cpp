#include <thread>

#include "ranks/ranks.hpp"

namespace ewaldine::test {

void run_on_ranks(int count, const std::function<void(const Ranks&)>& body) {
    std::vector<std::jthread> threads;
    for (Ranks& ranks : Ranks::threads(count)) {
        threads.emplace_back([&body](const Ranks& local_ranks) { EXPECT_NO_THROW(body(local_ranks)); },
                             std::move(ranks));
    }
}

std::vector<TransportKind> list_transports(const Device& device) {
    if (device.kind == DeviceKind::Cpu) return {TransportKind::Automatic};
    return {TransportKind::HostBuffers, TransportKind::Direct};
}

TEST(Threads, ARankThatExitsCausesNoDeadlock) {
    run_on_ranks(2, [](const Ranks& ranks) {
        if (ranks.rank() == 1) return;
        EXPECT_TRUE(throws_error([&] { DistributedPlan(ranks, Cell::cube(2), classic_parameters()); }, "rank 1",
                                 ErrorCode::Communication));
    });
}

}  // namespace ewaldine::test
