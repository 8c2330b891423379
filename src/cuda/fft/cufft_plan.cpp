#include "cuda/fft/cufft_plan.hpp"

#include "cuda/fft/cufft_library.hpp"

namespace ewaldine::cuda {
namespace {

void check_fft(cufftResult status, const char* action) {
    if (status == CUFFT_SUCCESS) return;
    fail(status == CUFFT_ALLOC_FAILED ? ErrorCode::OutOfMemory : ErrorCode::DeviceFailure, "cuFFT failed while ",
         action, ", with status ", static_cast<int>(status));
}

}  // namespace

class CufftTransform::Handle {
public:
    Handle() { check_fft(load_cufft().create(&handle_), "making a plan"); }
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;

    ~Handle() {
        const DeviceScope scope(device_, std::nothrow);
        const RelaxedCaptureScope relaxed_capture;
        destroy_(handle_);
    }

    [[nodiscard]] cufftHandle get() const { return handle_; }

private:
    decltype(&cufftDestroy) destroy_ = load_cufft().destroy;
    int device_ = get_current_device();
    cufftHandle handle_ = 0;
};

CufftTransform::CufftTransform(const Context& context, const FftBatch& batch, Precision precision, int planes)
    : context_(context), batch_(batch), real_bytes_(get_element_bytes(precision)) {
    if (planes == 1 && batch.rows == 1 && batch.length == 1)
        return;  // cuFFT rejects a transform of one point, which is the identity.
    const bool single = precision == Precision::Single;
    const int first_dimension = planes > 1 ? 0 : batch.rows > 1 ? 1 : 2;
    using Sizes = std::array<long long, 3>;
    Sizes sizes{planes, batch.rows, batch.length};
    std::array<Sizes, 2> padded_sizes{Sizes{planes, batch.rows, batch.real_row_stride},
                                      Sizes{planes, batch.rows, batch.spectrum_row_stride}};
    const RelaxedCaptureScope relaxed_capture;
    const CufftFunctions& cufft = load_cufft();
    std::size_t max_bytes = 1;
    for (int direction = 0; direction < 2; ++direction) {
        handles_[direction] = std::make_shared<Handle>();
        const cufftHandle handle = handles_[direction]->get();
        check_fft(cufft.set_auto_allocation(handle, 0), "making a plan");
        std::size_t bytes = 0;
        Sizes& from = padded_sizes[direction];
        Sizes& to = padded_sizes[1 - direction];
        const cufftType real_type =
            direction == 0 ? (single ? CUFFT_R2C : CUFFT_D2Z) : (single ? CUFFT_C2R : CUFFT_Z2D);
        check_fft(batch.real == nullptr
                      ? cufft.make_plan(handle, 1, &sizes[2], &sizes[2], batch.count, 1, &sizes[2], batch.count, 1,
                                        single ? CUFFT_C2C : CUFFT_Z2Z, batch.count, &bytes)
                      : cufft.make_plan(handle, 3 - first_dimension, &sizes[first_dimension], &from[first_dimension], 1,
                                        from[0] * from[1] * from[2], &to[first_dimension], 1, to[0] * to[1] * to[2],
                                        real_type, batch.count, &bytes),
                  "making a plan");
        max_bytes = std::max(max_bytes, bytes);
    }
    work_area_.reserve(context, max_bytes);
    for (const auto& handle : handles_) {
        check_fft(cufft.set_work_area(handle->get(), work_area_.data()), "making a plan");
        context.track(handle);
    }
}

void CufftTransform::run(bool forward) {
    std::array<void*, 2> arrays{batch_.real != nullptr ? batch_.real : batch_.spectrum, batch_.spectrum};
    const int direction = forward ? 0 : 1;
    if (handles_[direction]) {
        const CufftFunctions& cufft = load_cufft();
        check_fft(cufft.set_stream(handles_[direction]->get(), context_.stream), "transforming the grid");
        check_fft(cufft.execute(handles_[direction]->get(), arrays[direction], arrays[1 - direction],
                                forward ? CUFFT_FORWARD : CUFFT_INVERSE),
                  "transforming the grid");
        return;
    }
    if (batch_.real == nullptr) return;
    const std::array pitches{batch_.real_row_stride * real_bytes_, 2 * batch_.spectrum_row_stride * real_bytes_};
    if (forward)
        check(cudaMemsetAsync(batch_.spectrum, 0, batch_.count * pitches[1], context_.stream), "clearing a grid");
    check(cudaMemcpy2DAsync(arrays[1 - direction], pitches[1 - direction], arrays[direction], pitches[direction],
                            real_bytes_, batch_.count, cudaMemcpyDefault, context_.stream),
          "copying a grid");
}

}  // namespace ewaldine::cuda
