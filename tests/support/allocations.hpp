#pragma once

namespace ewaldine::test {

bool can_count_allocations();

/// Heap allocations so far, by any thread and any library.
long allocation_count();
/// Makes one subsequent request for 64 kB or more fail, counting from zero. A negative index disables failures.
void fail_large_allocation(long number);

}  // namespace ewaldine::test
