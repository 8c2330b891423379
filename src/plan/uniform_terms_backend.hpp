// The stand-in for a PairBackend on a device that supplies only a mesh.
#pragma once

#include <memory>

#include "backend/device_queue.hpp"

namespace ewaldine {

/// Computes the self and background terms with elementwise kernels, and throws for the pair and exclusion terms.
/// `queue` must outlive the result's stages.
std::unique_ptr<PairBackend> make_uniform_terms_backend(DeviceQueue& queue);

}  // namespace ewaldine
