#include "cuda/distributed/export_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <system_error>
#include <thread>
#include <utility>

#include "core/fail.hpp"

namespace ewaldine::cuda {
namespace {

std::array<char, 32> format_file_name(std::uint64_t id) {
    std::array<char, 32> name{};
    std::snprintf(name.data(), name.size(), "/ewaldine-%" PRIx64, id);
    return name;
}

}  // namespace

ExportLock::ExportLock(std::uint64_t id, Role role)
    : id_(id),
      descriptor_(
          shm_open(format_file_name(id).data(), O_RDWR | (role == Role::Exporter ? O_CREAT | O_EXCL : 0), 0600)),
      owns_name_(role == Role::Exporter && is_open()) {}

ExportLock::~ExportLock() {
    if (!is_open()) return;
    unlink();
    // Closing alone would keep the lock while a forked child has the descriptor.
    flock(descriptor_, LOCK_UN);
    close(descriptor_);
}

void ExportLock::acquire() const {
    while (flock(descriptor_, LOCK_SH) != 0) {
        if (errno != EINTR)
            fail(ErrorCode::Communication,
                 "locking a peer's exported memory failed: ", std::generic_category().message(errno));
    }
}

void ExportLock::unlink() {
    if (std::exchange(owns_name_, false)) shm_unlink(format_file_name(id_).data());
}

bool ExportLock::wait_until_released(std::chrono::milliseconds timeout) const {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
        if (std::chrono::steady_clock::now() >= deadline) return false;
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    flock(descriptor_, LOCK_UN);
    return true;
}

}  // namespace ewaldine::cuda
