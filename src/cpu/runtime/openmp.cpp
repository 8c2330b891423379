// GCC's OpenMP keeps a pool of workers for each thread that has started a parallel region. A forked child inherits the
// forking thread's pool without its workers, and that thread's next region deadlocks.
//
// A pool that this library has used is released before the fork. Any other pool is the host program's, whose
// threadprivate data a release would discard, and it may predate the loading of this library. In the child, a proxy
// thread with a new pool then starts the regions.
#include "cpu/runtime/openmp.hpp"

#include <dlfcn.h>
#include <hwy/cache_control.h>
#include <omp.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <thread>

namespace ewaldine::cpu {
namespace {

using Work = void (*)(const void* data, int thread);

void run_region(int thread_count, int first_thread, Work work, const void* data) {
#pragma omp parallel num_threads(thread_count)
    work(data, first_thread + omp_get_thread_num());
}

/// Runs threads 1 and up of its owner's regions.
class ProxyThread {
public:
    ProxyThread() = default;
    ProxyThread(const ProxyThread&) = delete;
    ProxyThread& operator=(const ProxyThread&) = delete;
    ~ProxyThread() { set_state(State::Stopped); }

    void run(int thread_count, Work work, const void* data) {
        thread_count_ = thread_count;
        work_ = work;
        data_ = data;
        set_state(State::Busy);
        work(data, 0);
        wait_while(State::Busy);
    }

private:
    enum class State { Idle, Busy, Stopped };

    void set_state(State state) {
        state_ = state;
        state_.notify_one();
    }

    /// Like OpenMP's workers it spins first, since a call's regions follow each other within microseconds.
    void wait_while(State state) const {
        constexpr int kSpinCount = 4096;
        for (int k = 0; k < kSpinCount && state_ == state; ++k) hwy::Pause();
        state_.wait(state);
    }

    void run_requests() {
        for (wait_while(State::Idle); state_ == State::Busy; wait_while(State::Idle)) {
            run_region(thread_count_ - 1, 1, work_, data_);
            set_state(State::Idle);
        }
    }

    int thread_count_ = 0;
    Work work_ = nullptr;
    const void* data_ = nullptr;
    std::atomic<State> state_ = State::Idle;
    std::jthread thread_{[this] { run_requests(); }};
};

/// State of the calling thread's pool: `Unknown` until this library first starts a region on that thread.
enum class PoolState { Unknown, Usable, Inherited };

thread_local PoolState pool_state = PoolState::Unknown;
thread_local std::unique_ptr<ProxyThread> proxy;

/// Whether this is the thread that survived a fork, with no exec since. Linux reports that as PF_FORKNOEXEC in field 9
/// of /proc/self/stat. Field 2 is the command's name in parentheses, and may contain spaces.
bool is_forked_main_thread() {
    if (gettid() != getpid()) return false;
    std::string line;
    std::getline(std::ifstream("/proc/self/stat"), line, '\0');
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    std::string skipped;
    for (int field = 3; field < 9; ++field) fields >> skipped;
    unsigned flags = 0;
    fields >> flags;
    constexpr unsigned kForkedWithoutExec = 0x40;
    return (flags & kForkedWithoutExec) != 0;
}

/// Null if the process has loaded a runtime older than OpenMP 5.0, as PyTorch 2.6 does.
const auto kPauseResources =
    reinterpret_cast<decltype(&omp_pause_resource_all)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));

void release_pool_before_fork() {
    if (pool_state == PoolState::Usable && kPauseResources != nullptr) kPauseResources(omp_pause_soft);
}

void reset_after_fork() {
    if (pool_state == PoolState::Unknown || kPauseResources == nullptr) pool_state = PoolState::Inherited;
    // NOLINTNEXTLINE(bugprone-unused-return-value): its thread does not exist in the child, so it cannot be joined.
    static_cast<void>(proxy.release());
}

[[maybe_unused]] const int kForkHandlerStatus = pthread_atfork(release_pool_before_fork, nullptr, reset_after_fork);

}  // namespace

void run_on_openmp_threads(int thread_count, Work work, const void* data) {
    if (pool_state == PoolState::Unknown)
        pool_state = is_forked_main_thread() ? PoolState::Inherited : PoolState::Usable;
    if (pool_state == PoolState::Usable) return run_region(thread_count, 0, work, data);
    if (!proxy) proxy = std::make_unique<ProxyThread>();
    proxy->run(thread_count, work, data);
}

}  // namespace ewaldine::cpu
