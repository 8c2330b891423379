#pragma once

#include <thread>
#include <vector>

#include "ewaldine/plan.hpp"

namespace ewaldine::test {

/// An engine's thread pool that starts new threads for each call.
class TestThreadPool {
public:
    explicit TestThreadPool(int worker_count) : worker_count_(worker_count) {}

    [[nodiscard]] ThreadPool get_interface() {
        const auto start = [](void* handle, void (*work)(void*), void* data) {
            auto& pool = *static_cast<TestThreadPool*>(handle);
            ++pool.start_count_;
            for (int k = 0; k < pool.worker_count_; ++k) pool.threads_.emplace_back(work, data);
        };
        return {start, [](void* handle) { static_cast<TestThreadPool*>(handle)->threads_.clear(); }, this};
    }

    [[nodiscard]] int get_start_count() const { return start_count_; }
    [[nodiscard]] bool is_idle() const { return threads_.empty(); }

private:
    int worker_count_;
    int start_count_ = 0;
    std::vector<std::jthread> threads_;
};

}  // namespace ewaldine::test
