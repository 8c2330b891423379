#include "support/allocations.hpp"

#include <atomic>
#include <cstddef>

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define EWALDINE_COUNTS_ALLOCATIONS 1
#else
#define EWALDINE_COUNTS_ALLOCATIONS 0
#endif

namespace {
std::atomic<long> allocations = 0;
std::atomic<long> remaining_large_allocations = -1;

/// FFTW and OpenMP abort if their small requests fail.
[[maybe_unused]] bool is_granted(std::size_t size) {
    ++allocations;
    if (size < (1 << 16) || remaining_large_allocations < 0) return true;
    return remaining_large_allocations-- != 0;
}
}  // namespace

#if EWALDINE_COUNTS_ALLOCATIONS
// glibc lets a program replace these, and exports its own under other names.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept { return is_granted(size) ? __libc_malloc(size) : nullptr; }

void* memalign(std::size_t alignment, std::size_t size) noexcept {
    return is_granted(size) ? __libc_memalign(alignment, size) : nullptr;
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept { return memalign(alignment, size); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
#endif

namespace ewaldine::test {

bool can_count_allocations() { return EWALDINE_COUNTS_ALLOCATIONS != 0; }
long allocation_count() { return allocations; }
void fail_large_allocation(long number) { remaining_large_allocations = number; }

}  // namespace ewaldine::test
