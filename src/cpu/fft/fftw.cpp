#include "cpu/fft/fftw.hpp"

#include <fftw3.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <string>
#include <vector>

#include "core/fail.hpp"

namespace ewaldine::cpu {

namespace {

template <class Real>
struct Fftw;

#define EWALDINE_FFTW(Real, prefix)                                   \
    template <>                                                       \
    struct Fftw<Real> {                                               \
        using Plan = prefix##plan;                                    \
        using Complex = prefix##complex;                              \
        static constexpr auto plan_r2c = prefix##plan_guru64_dft_r2c; \
        static constexpr auto plan_c2r = prefix##plan_guru64_dft_c2r; \
        static constexpr auto plan_c2c = prefix##plan_guru64_dft;     \
        static constexpr auto r2c = prefix##execute_dft_r2c;          \
        static constexpr auto c2r = prefix##execute_dft_c2r;          \
        static constexpr auto c2c = prefix##execute_dft;              \
        static constexpr auto destroy = prefix##destroy_plan;         \
    }
EWALDINE_FFTW(float, fftwf_);
EWALDINE_FFTW(double, fftw_);

// Plans that FFTW selects by timing would not be bitwise reproducible between runs.
constexpr unsigned kFlags = FFTW_ESTIMATE | FFTW_DESTROY_INPUT;

/// FFTW's planner is not thread-safe. The library links a private, static copy of FFTW, so the host program cannot
/// access this planner, its wisdom or its thread count.
std::mutex planner_mutex;

/// Whether FFTW finds, or quickly fails to find, a plan without buffers. For other sizes, such as 184 or 330, its
/// search takes seconds to minutes before it fails. This was tried for every size up to 65,536 with FFTW 3.3.10.
bool supports_unbuffered_plan(const FftDimension& dimension) {
    auto cofactor = static_cast<std::size_t>(dimension.size);
    cofactor >>= std::countr_zero(cofactor);
    if (cofactor == 11 || cofactor == 13) return true;
    if (cofactor % 7 == 0) cofactor /= 7;
    for (const std::size_t prime : {3, 5}) {
        while (cofactor % prime == 0) cofactor /= prime;
    }
    return cofactor == 1;
}

std::vector<fftw_iodim64> to_fftw_dimensions(std::span<const FftDimension> dimensions) {
    std::vector<fftw_iodim64> converted;
    for (const auto& [size, input, output] : dimensions) converted.push_back({size, input, output});
    return converted;
}

template <class Planner, class... Arguments>
void* make_plan(Planner planner, std::span<const FftDimension> transform, std::span<const FftDimension> loops,
                Arguments... arguments) {
    const std::scoped_lock lock(planner_mutex);
    const auto try_flags = [&](unsigned flags) {
        return planner(static_cast<int>(transform.size()), to_fftw_dimensions(transform).data(),
                       static_cast<int>(loops.size()), to_fftw_dimensions(loops).data(), arguments..., flags);
    };
    // Buffered plans allocate on every run. Some sizes have no unbuffered plan.
    void* plan =
        std::ranges::all_of(transform, supports_unbuffered_plan) ? try_flags(kFlags | FFTW_NO_BUFFERING) : nullptr;
    if (plan == nullptr) plan = try_flags(kFlags);
    if (plan == nullptr) {
        std::string shape;
        for (const FftDimension& dimension : transform)
            shape += concatenate(shape.empty() ? "" : " x ", dimension.size);
        fail(ErrorCode::LimitExceeded, "FFTW cannot plan a transform of size ", shape, "; choose a different grid");
    }
    return plan;
}

template <class Real>
auto* to_fftw_complex(std::complex<Real>* data) {
    return reinterpret_cast<Fftw<Real>::Complex*>(data);
}

}  // namespace

template <class Real>
FftPlan<Real>::FftPlan(Dimensions transform, Real* input, Complex* output, Dimensions loops)
    : plan_(make_plan(Fftw<Real>::plan_r2c, transform, loops, input, to_fftw_complex(output))) {}

template <class Real>
FftPlan<Real>::FftPlan(Dimensions transform, Complex* input, Real* output, Dimensions loops)
    : plan_(make_plan(Fftw<Real>::plan_c2r, transform, loops, to_fftw_complex(input), output)) {}

template <class Real>
FftPlan<Real>::FftPlan(const FftDimension& transform, const FftDimension& loop, bool forward, Complex* input,
                       Complex* output)
    : plan_(make_plan(Fftw<Real>::plan_c2c, {&transform, 1}, {&loop, 1}, to_fftw_complex(input),
                      to_fftw_complex(output), forward ? FFTW_FORWARD : FFTW_BACKWARD)) {}

template <class Real>
void FftPlan<Real>::operator()(Real* input, Complex* output) const {
    Fftw<Real>::r2c(static_cast<Fftw<Real>::Plan>(plan_.get()), input, to_fftw_complex(output));
}

template <class Real>
void FftPlan<Real>::operator()(Complex* input, Real* output) const {
    Fftw<Real>::c2r(static_cast<Fftw<Real>::Plan>(plan_.get()), to_fftw_complex(input), output);
}

template <class Real>
void FftPlan<Real>::operator()(Complex* input, Complex* output) const {
    Fftw<Real>::c2c(static_cast<Fftw<Real>::Plan>(plan_.get()), to_fftw_complex(input), to_fftw_complex(output));
}

template <class Real>
void FftPlan<Real>::Destroy::operator()(void* plan) const {
    const std::scoped_lock lock(planner_mutex);
    Fftw<Real>::destroy(static_cast<Fftw<Real>::Plan>(plan));
}

template class FftPlan<float>;
template class FftPlan<double>;

}  // namespace ewaldine::cpu
