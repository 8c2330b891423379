// The closing handshake of CUDA IPC. Exported memory may be freed only after every importer has unmapped it.
//
// Each exporter has a file in POSIX shared memory, on which an importer holds a shared lock while it has mappings.
// Unlike a message, that needs no collective destructor, works after MPI_Finalize, and ends when an importer dies.
#pragma once

#include <chrono>
#include <cstdint>

namespace ewaldine::cuda {

class ExportLock {
public:
    enum class Role { Exporter, Importer };

    /// The exporter creates the file that `id` names, and importers open it. Check `is_open` afterwards.
    ExportLock(std::uint64_t id, Role role);
    ExportLock(const ExportLock&) = delete;
    ExportLock& operator=(const ExportLock&) = delete;
    /// Releases an importer's lock.
    ~ExportLock();

    [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }

    /// Importer only. Call it before mapping memory.
    void acquire() const;

    /// Exporter only. Removes the file's name once all importers have opened it, so that a crash leaves no file behind.
    void unlink();
    /// Exporter only. Returns whether no importer holds the lock, after waiting for that for at most `timeout`.
    [[nodiscard]] bool wait_until_released(std::chrono::milliseconds timeout) const;

private:
    std::uint64_t id_;
    int descriptor_;
    bool owns_name_;
};

}  // namespace ewaldine::cuda
