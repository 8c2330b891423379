#pragma once

#include "backend/distributed_grid_ops.hpp"
#include "cuda/runtime/buffer.hpp"

namespace ewaldine::cuda {

/// The forward and inverse cuFFT plans of a batch of transforms.
class CufftTransform final : public Transform {
public:
    /// With several `planes`, each of the batch's real transforms has three dimensions. The context must outlive it.
    CufftTransform(const Context& context, const FftBatch& batch, Precision precision, int planes = 1);

    void run(bool forward) override;

private:
    class Handle;

    const Context& context_;
    FftBatch batch_;
    std::ptrdiff_t real_bytes_;
    Buffer<std::byte> work_area_;
    std::array<std::shared_ptr<Handle>, 2> handles_;  ///< Forward, then inverse.
};

}  // namespace ewaldine::cuda
