#pragma once

#include <atomic>

#include "ewaldine/plan.hpp"

namespace ewaldine::cpu {

/// Runs one call's parallel regions on the caller's thread pool. Workers are woken once, and spin between regions.
class ThreadPoolAdapter {
public:
    /// `size` includes the calling thread, which is thread 0.
    ThreadPoolAdapter(const ThreadPool& pool, int size);
    ThreadPoolAdapter(const ThreadPoolAdapter&) = delete;
    ThreadPoolAdapter& operator=(const ThreadPoolAdapter&) = delete;
    ~ThreadPoolAdapter();

    /// Calls work(data, thread) on this thread, and on each worker that joins before this thread's call returns.
    void run(void (*work)(const void* data, int thread), const void* data);

private:
    static constexpr int kStopped = -2;

    void run_worker_loop();

    ThreadPool pool_;
    int size_;
    void (*work_)(const void* data, int thread) = nullptr;
    const void* data_ = nullptr;
    alignas(128) std::atomic<int> epoch_ = 0;  ///< Odd while there is work.
    alignas(128) std::atomic<int> busy_count_ = 0;
    std::atomic<int> next_thread_index_ = 1;
};

}  // namespace ewaldine::cpu
