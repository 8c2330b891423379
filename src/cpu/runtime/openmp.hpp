// Parallel regions that also work in a forked process.
#pragma once

namespace ewaldine::cpu {

/// Calls work(data, thread) once on each of up to `thread_count` threads, and returns when all have finished. The
/// caller is thread 0. `work` must not throw.
void run_on_openmp_threads(int thread_count, void (*work)(const void* data, int thread), const void* data);

}  // namespace ewaldine::cpu
