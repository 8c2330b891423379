// The error status and graph epoch that a call's kernels share.
#pragma once

#include "core/packed_error.hpp"

namespace ewaldine::cuda {

/// In device memory. `error` persists until the host has read it. Each change to a plan that has been captured in a
/// graph starts a new epoch, and work from an epoch below the minimum is stale.
struct alignas(16) Status {
    PackedError error = kNoError;
    unsigned min_epoch = 0;
    unsigned min_epoch_with_host_cell = 0;
};

struct KernelStatusRef {
    Status* status;
    unsigned epoch;
    bool has_host_cell;

    [[nodiscard]] EWALDINE_HD PackedError* error() const { return &status->error; }
};

}  // namespace ewaldine::cuda
