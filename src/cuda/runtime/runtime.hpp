// Checked calls, and the device and stream that a plan works on.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

struct CUctx_st;

namespace ewaldine::cuda {

/// Throws if the call failed.
void check(cudaError_t status, const char* action);

/// Returns an id of the current CUDA context that is unique for the life of the process. An MD engine may create and
/// destroy its own contexts.
std::uint64_t get_current_context_id();

/// The index of this thread's current device.
int get_current_device();

/// Makes a device current, and restores the thread's CUDA context afterwards, or its lack of one. Every call of the
/// runtime needs a scope: on a thread without a context it would create one on device 0.
class DeviceScope {
public:
    explicit DeviceScope(int device);
    /// For destructors. If the device cannot be selected, the calls within the scope fail too.
    DeviceScope(int device, std::nothrow_t) noexcept;
    DeviceScope(const DeviceScope&) = delete;
    DeviceScope& operator=(const DeviceScope&) = delete;
    ~DeviceScope();

private:
    cudaError_t select_device(int device) noexcept;

    CUctx_st* previous_context_ = nullptr;
    bool changed_ = false;
};

/// Lets this thread allocate and free while the caller captures a graph.
class RelaxedCaptureScope {
public:
    RelaxedCaptureScope() { cudaThreadExchangeStreamCaptureMode(&mode_); }
    RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
    RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;
    ~RelaxedCaptureScope() { cudaThreadExchangeStreamCaptureMode(&mode_); }

private:
    cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Releases a resource of `device` from any thread, even during a graph capture.
template <auto kDestroy>
struct Destroy {
    template <class Handle>
    void operator()(Handle handle) const {
        const DeviceScope scope(device, std::nothrow);
        const RelaxedCaptureScope relaxed_capture;
        kDestroy(handle);
    }

    int device = 0;
};

/// Takes ownership of a resource of the current device. `Owner` is a unique_ptr whose deleter is a Destroy.
template <class Owner>
Owner make_owner(typename Owner::pointer handle) {
    return Owner(handle, {get_current_device()});
}

/// Keeps resources of the current context until `can_release` returns true. Each allocation, and the end of each
/// Context, polls it.
void defer_release(std::vector<std::shared_ptr<void>> resources, std::function<bool()> can_release);

/// In device code cudaStreamDestroy has internal linkage, which Stream would inherit.
void destroy_stream(cudaStream_t stream);
using Stream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, Destroy<destroy_stream>>;

Stream make_stream();

/// A stream, the resources that its work uses, and the device limits that launch configurations depend on.
class Context {
public:
    /// Throws NoDevice.
    Context(int device_index, void* callers_stream);
    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;
    ~Context();

    [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes) const;
    /// Registers a resource that `allocate` did not create, for `retain_for_graph` and `allocated_bytes`.
    void track(const std::shared_ptr<void>& resource, std::size_t bytes = 0) const;
    [[nodiscard]] std::size_t allocated_bytes() const;

    /// Copies `source` to `target`, or zeroes it if `source` is null. It is synchronous, so no graph captures it.
    void initialise(void* target, const void* source, std::size_t bytes) const;

    /// The graph that the stream is being captured into, or null.
    [[nodiscard]] cudaGraph_t capturing_graph() const;
    /// Keeps every resource that now exists alive for as long as the graph and its executables.
    void retain_for_graph(cudaGraph_t graph) const;

    /// Lets the kernel use all shared memory. Returns whether its code can overlap its predecessor.
    bool prepare_kernel(const void* kernel) const;

    int device;
    cudaStream_t stream;
    bool allows_kernel_overlap = true;  ///< Whether a kernel may overlap its predecessor.
    int multiprocessors = 0;
    int shared_per_block = 0;  ///< The opt-in maximum, in bytes.
    int shared_per_multiprocessor = 0;

private:
    struct Resource {
        std::weak_ptr<void> owner;
        std::size_t bytes;
    };
    mutable std::vector<Resource> resources_;
    mutable Stream setup_stream_;
    mutable std::map<const void*, bool> prepared_kernels_;
};

/// Once the graph and all its executables are destroyed, CUDA calls `release` with ownership of `object`. That is on a
/// thread of its own, which must not call CUDA.
template <class T>
void attach_to_graph(cudaGraph_t graph, std::unique_ptr<T> object, cudaHostFn_t release) {
    cudaUserObject_t handle = nullptr;
    check(cudaUserObjectCreate(&handle, object.get(), release, 1, cudaUserObjectNoDestructorSync),
          "attaching an object to a graph");
    static_cast<void>(object.release());  // NOLINT(bugprone-unused-return-value): the handle owns it.
    check(cudaGraphRetainUserObject(graph, handle, 1, cudaGraphUserObjectMove), "attaching an object to a graph");
}

/// The grid size, block size and dynamic shared memory of a kernel launch.
struct LaunchConfig {
    int blocks;
    int threads;
    std::size_t shared_bytes = 0;
};

/// Returns once the copy, and all before it on the stream, is done.
void copy_and_wait(void* target, const void* source, std::size_t bytes, cudaStream_t stream);

}  // namespace ewaldine::cuda
