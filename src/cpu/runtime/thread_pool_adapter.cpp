#include "cpu/runtime/thread_pool_adapter.hpp"

#include <hwy/cache_control.h>

#include <thread>

namespace ewaldine::cpu {
namespace {

template <class Condition>
void spin_until(const Condition& condition) {
    for (unsigned spin_count = 1; !condition(); ++spin_count) {
        hwy::Pause();
        // The thread that it waits for may need this core.
        if (spin_count % 256 == 0) std::this_thread::yield();
    }
}

}  // namespace

ThreadPoolAdapter::ThreadPoolAdapter(const ThreadPool& pool, int size) : pool_(pool), size_(size) {
    pool_.start(
        pool_.pool, [](void* pool_adapter) { static_cast<ThreadPoolAdapter*>(pool_adapter)->run_worker_loop(); }, this);
}

ThreadPoolAdapter::~ThreadPoolAdapter() {
    epoch_ = kStopped;
    pool_.finish(pool_.pool);
}

void ThreadPoolAdapter::run(void (*work)(const void* data, int thread), const void* data) {
    work_ = work;
    data_ = data;
    ++epoch_;
    work(data, 0);
    ++epoch_;
    spin_until([&] { return busy_count_ == 0; });
}

void ThreadPoolAdapter::run_worker_loop() {
    const int thread = next_thread_index_++;
    for (int last_epoch = 0; thread < size_;) {
        int epoch = 0;
        spin_until([&] { return (epoch = epoch_) != last_epoch; });
        if (epoch == kStopped) return;
        last_epoch = epoch;
        if (epoch % 2 == 0) continue;
        // Either thread 0 sees this thread as busy, or this thread sees that the epoch has ended.
        ++busy_count_;
        if (epoch_ == epoch) work_(data_, thread);
        --busy_count_;
    }
}

}  // namespace ewaldine::cpu
