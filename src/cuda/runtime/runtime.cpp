#include "cuda/runtime/runtime.hpp"

#include <cuda.h>

#include <mutex>

#include "core/fail.hpp"
#include "cuda/backend.hpp"

namespace ewaldine::cuda {

namespace {

/// Resources whose release is deferred. CUDA reports a graph's destruction from a thread that must not free them. Each
/// is freed only in the CUDA context that created it: after that is destroyed, its addresses may be reused.
class DeferredReleaseQueue {
public:
    struct RetainedResources {
        std::uint64_t context = get_current_context_id();
        std::vector<std::shared_ptr<void>> resources;
        std::function<bool()> can_release = [] { return true; };
    };

    static void add(void* entry) {
        const std::scoped_lock lock(get_instance().mutex_);
        get_instance().entries_.emplace_back(static_cast<RetainedResources*>(entry));
    }

    static void release_ready() {
        std::vector<std::unique_ptr<RetainedResources>> releasable;
        const std::scoped_lock lock(get_instance().mutex_);
        for (std::unique_ptr<RetainedResources>& entry : get_instance().entries_) {
            if (entry->context == get_current_context_id() && entry->can_release())
                releasable.push_back(std::move(entry));
        }
        std::erase(get_instance().entries_, nullptr);
    }

private:
    /// Never destroyed, since a graph may be destroyed at process exit.
    static DeferredReleaseQueue& get_instance() {
        static auto* queue = new DeferredReleaseQueue;
        return *queue;
    }

    std::mutex mutex_;
    std::vector<std::unique_ptr<RetainedResources>> entries_;
};

/// Null if the driver lacks the function.
template <class Function>
Function* find_driver_function(const char* name) {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
    return reinterpret_cast<Function*>(function);
}

/// The runtime can neither tell that a thread has no context, nor return it to that state.
struct DriverFunctions {
    decltype(&cuCtxGetId) get_context_id = find_driver_function<decltype(cuCtxGetId)>("cuCtxGetId");
    decltype(&cuCtxGetCurrent) get_context = find_driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    decltype(&cuCtxSetCurrent) set_context = find_driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

const DriverFunctions& get_driver() {
    static const DriverFunctions functions;
    return functions;
}

}  // namespace

void check(cudaError_t status, const char* action) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // Clears the error, so that the caller's next check does not report it again.
    fail(status == cudaErrorMemoryAllocation ? ErrorCode::OutOfMemory : ErrorCode::DeviceFailure, "CUDA failed while ",
         action, ": ", cudaGetErrorString(status));
}

std::uint64_t get_current_context_id() {
    unsigned long long id = 0;
    if (get_driver().get_context_id != nullptr) get_driver().get_context_id(nullptr, &id);
    return id;
}

int get_current_device() {
    int device = 0;
    check(cudaGetDevice(&device), "finding the current device");
    return device;
}

DeviceScope::DeviceScope(int device) { check(select_device(device), "selecting the device"); }

DeviceScope::DeviceScope(int device, std::nothrow_t) noexcept {
    if (select_device(device) != cudaSuccess) cudaGetLastError();
}

cudaError_t DeviceScope::select_device(int device) noexcept {
    const DriverFunctions& driver = get_driver();
    if (driver.get_context == nullptr || driver.set_context == nullptr) return cudaErrorInsufficientDriver;
    driver.get_context(&previous_context_);
    // An engine's own context on this device stays current.
    int current = -1;
    if (previous_context_ != nullptr && cudaGetDevice(&current) == cudaSuccess && current == device) return cudaSuccess;
    const cudaError_t status = cudaSetDevice(device);
    changed_ = status == cudaSuccess;
    return status;
}

DeviceScope::~DeviceScope() {
    if (changed_) get_driver().set_context(previous_context_);
}

void defer_release(std::vector<std::shared_ptr<void>> resources, std::function<bool()> can_release) {
    DeferredReleaseQueue::add(new DeferredReleaseQueue::RetainedResources{.resources = std::move(resources),
                                                                          .can_release = std::move(can_release)});
}

void destroy_stream(cudaStream_t stream) { cudaStreamDestroy(stream); }

Stream make_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    return make_owner<Stream>(stream);
}

std::shared_ptr<void> make_stream_for_device(int device) {
    const DeviceScope scope(Context(device, nullptr).device);
    return make_stream();
}

Context::Context(int device_index, void* callers_stream)
    : device(device_index), stream(static_cast<cudaStream_t>(callers_stream)) {
    int count = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
        cudaGetLastError();
        fail(ErrorCode::NoDevice, "no CUDA device is usable: ", cudaGetErrorString(status));
    }
    if (device < 0 || device >= count) {
        fail(ErrorCode::NoDevice, "device = cuda:", device, " does not exist; the index must be in [0, ", count, ")");
    }
    const auto get_attribute = [&](cudaDeviceAttr name) {
        int value = 0;
        check(cudaDeviceGetAttribute(&value, name, device), "reading the device's properties");
        return value;
    };
    multiprocessors = get_attribute(cudaDevAttrMultiProcessorCount);
    shared_per_block = get_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    shared_per_multiprocessor = get_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
}

bool Context::prepare_kernel(const void* kernel) const {
    const auto found = prepared_kernels_.find(kernel);
    if (found != prepared_kernels_.end()) return found->second;
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               shared_per_block - static_cast<int>(attributes.sharedSizeBytes)),
          "loading a kernel");
    return prepared_kernels_[kernel] = attributes.ptxVersion >= 90;
}

Context::~Context() {
    const DeviceScope scope(device, std::nothrow);
    DeferredReleaseQueue::release_ready();
}

std::shared_ptr<void> Context::allocate(std::size_t bytes) const {
    DeferredReleaseQueue::release_ready();
    const RelaxedCaptureScope relaxed_capture;
    void* memory = nullptr;
    if (const cudaError_t status = cudaMalloc(&memory, bytes); status != cudaSuccess) {
        check(status, concatenate("allocating ", static_cast<double>(bytes) / 1e9, " GB").c_str());
    }
    std::shared_ptr<void> owner(memory, Destroy<cudaFree>{device});
    track(owner, bytes);
    return owner;
}

void Context::track(const std::shared_ptr<void>& resource, std::size_t bytes) const {
    std::erase_if(resources_, [](const Resource& tracked) { return tracked.owner.expired(); });
    resources_.push_back({resource, bytes});
}

std::size_t Context::allocated_bytes() const {
    std::size_t total = 0;
    for (const auto& [owner, bytes] : resources_) total += owner.expired() ? 0 : bytes;
    return total;
}

void Context::initialise(void* target, const void* source, std::size_t bytes) const {
    const RelaxedCaptureScope relaxed_capture;
    if (!setup_stream_) setup_stream_ = make_stream();
    check(source != nullptr ? cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, setup_stream_.get())
                            : cudaMemsetAsync(target, 0, bytes, setup_stream_.get()),
          "filling device memory");
    check(cudaStreamSynchronize(setup_stream_.get()), "filling device memory");
}

cudaGraph_t Context::capturing_graph() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaGraph_t graph = nullptr;
    check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "inspecting the stream");
    return status == cudaStreamCaptureStatusActive ? graph : nullptr;
}

void Context::retain_for_graph(cudaGraph_t graph) const {
    auto entry = std::make_unique<DeferredReleaseQueue::RetainedResources>();
    for (const Resource& resource : resources_) entry->resources.push_back(resource.owner.lock());
    attach_to_graph(graph, std::move(entry), DeferredReleaseQueue::add);
}

void copy_and_wait(void* target, const void* source, std::size_t bytes, cudaStream_t stream) {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream), "copying between host and device");
    check(cudaStreamSynchronize(stream), "waiting for the device");
}

std::vector<DeviceInfo> devices() {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess) {
        cudaGetLastError();
        return {};
    }
    std::vector<DeviceInfo> found;
    for (int index = 0; index < count; ++index) {
        cudaDeviceProp properties{};
        check(cudaGetDeviceProperties(&properties, index), "reading the device's properties");
        found.push_back({Device::cuda(index), properties.name, properties.totalGlobalMem});
    }
    return found;
}

}  // namespace ewaldine::cuda
