#include "cpu/runtime/buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "core/fail.hpp"
#include "core/portable.hpp"

namespace ewaldine::cpu {

std::size_t get_physical_memory() {
    static const auto bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    return bytes;
}

void require_memory(double bytes, const char* purpose) {
    const auto available = static_cast<double>(get_physical_memory());
    if (bytes > available) {
        fail(ErrorCode::OutOfMemory, purpose, " requires ", bytes / 1e9,
             " GB of memory, which exceeds the physical memory of ", available / 1e9, " GB");
    }
}

void* allocate(std::size_t bytes) {
    constexpr std::size_t kVectorBytes = 64;
    constexpr std::size_t kHugePageBytes = 2 << 20;
    require_memory(static_cast<double>(bytes), "a host array");
    const std::size_t alignment = bytes >= kHugePageBytes ? kHugePageBytes : kVectorBytes;
    const std::size_t padded = round_up(bytes + kVectorBytes, alignment);
    void* memory = std::aligned_alloc(alignment, padded);
    if (memory == nullptr) fail(ErrorCode::OutOfMemory, "out of host memory: failed to allocate ", bytes, " bytes");
#ifdef MADV_HUGEPAGE
    // Sorting writes to thousands of addresses at once, more than the TLB covers with small pages.
    if (alignment == kHugePageBytes) madvise(memory, padded, MADV_HUGEPAGE);
#endif
    return memory;
}

}  // namespace ewaldine::cpu
