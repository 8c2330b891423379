// FFTW's plans, in either precision.
#pragma once

#include <complex>
#include <cstddef>
#include <memory>
#include <span>

namespace ewaldine::cpu {

/// One dimension of a transform, or of the loop over transforms. Strides count elements.
struct FftDimension {
    std::ptrdiff_t size;
    std::ptrdiff_t input_stride;
    std::ptrdiff_t output_stride;
};

/// An unnormalised transform. It runs on any arrays that are aligned like those it was planned on,
/// from any number of threads, and may destroy its input.
template <class Real>
class FftPlan {
public:
    using Complex = std::complex<Real>;
    using Dimensions = std::span<const FftDimension>;

    FftPlan() = default;
    FftPlan(Dimensions transform, Real* input, Complex* output, Dimensions loops = {});
    FftPlan(Dimensions transform, Complex* input, Real* output, Dimensions loops = {});
    FftPlan(const FftDimension& transform, const FftDimension& loop, bool forward, Complex* input, Complex* output);

    void operator()(Real* input, Complex* output) const;
    void operator()(Complex* input, Real* output) const;
    void operator()(Complex* input, Complex* output) const;

private:
    struct Destroy {
        void operator()(void* plan) const;
    };
    std::unique_ptr<void, Destroy> plan_;
};

}  // namespace ewaldine::cpu
