// Transfers of device memory between ranks. Each pair of ranks uses messages or direct copies.
//
// A message is sent from device memory if the messenger supports that, and otherwise from a pinned copy. On the direct
// route the sender sends only an IpcDescriptor: the data's address and an event. The receiver's stream waits for the
// event and copies, and the receiver acknowledges with its own event, so that no host waits for a device. That event
// must live until the sender has waited on it, so a rank may exit only after another message from the sender. No
// message follows a client's forces, so they are confirmed with Tag::Receipt.
#include <unistd.h>

#include <bit>
#include <map>
#include <random>
#include <set>

#include "cuda/distributed/export_lock.hpp"
#include "cuda/distributed/grid_ops.hpp"

namespace ewaldine::cuda {
namespace {

/// An event or allocation: `pointer` is for threads of this process, and `handle` for other processes of this node.
template <class Pointer, class Handle>
struct Export {
    Pointer pointer = nullptr;
    Handle handle{};
};

using SharedEvent = Export<cudaEvent_t, cudaIpcEventHandle_t>;
using SharedMemory = Export<void*, cudaIpcMemHandle_t>;

struct IpcDescriptor {
    SharedEvent event;
    SharedMemory memory;
    std::size_t offset;
    bool captured;
};

struct TestHandles {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t event;
};

using Pinned = std::unique_ptr<void, Destroy<cudaFreeHost>>;
using Mapping = std::unique_ptr<void, Destroy<cudaIpcCloseMemHandle>>;

/// Returns null on failure.
Mapping open_ipc_handle(const cudaIpcMemHandle_t& handle) {
    void* memory = nullptr;
    if (cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess) != cudaSuccess) cudaGetLastError();
    return make_owner<Mapping>(memory);
}

Event open_ipc_handle(const cudaIpcEventHandle_t& handle) {
    cudaEvent_t event = nullptr;
    if (cudaIpcOpenEventHandle(&event, handle) != cudaSuccess) cudaGetLastError();
    return make_owner<Event>(event);
}

/// An IPC handle exposes the whole block that an allocation lies in, so exported sizes are multiples of that.
constexpr std::size_t kIpcGranularity = std::size_t{2} << 20;
/// How long a destructor waits for peers to unmap its memory. After that, a later allocation or plan frees it.
constexpr std::chrono::milliseconds kUnmapTimeout{1000};

std::uint64_t generate_random_id() {
    std::random_device source;
    return std::uint64_t{source()} << 32 | source();
}

class DeviceTransport final : public Transport {
public:
    DeviceTransport(const std::shared_ptr<StreamExecutor>& executor, Communicator& communicator)
        : executor_(executor), context_(executor->context()), communicator_(communicator) {}
    DeviceTransport(const DeviceTransport&) = delete;
    DeviceTransport& operator=(const DeviceTransport&) = delete;

    ~DeviceTransport() override {
        const DeviceScope scope(context_.device, std::nothrow);
        // Peers' copies from these buffers are ordered before the stream's end.
        cudaStreamSynchronize(context_.stream);
        imports_.clear();
        if (!uses_route(Route::Process) || export_lock_->wait_until_released(kUnmapTimeout)) return;
        for (const auto& [index, storage] : buffers_) retired_.push_back(storage.device);
        defer_release(std::move(retired_), [lock = export_lock_] { return lock->wait_until_released({}); });
    }

    PeerInfo get_peer_info() override {
        static const std::uint64_t process = generate_random_id() << 32 | static_cast<unsigned>(getpid());
        std::array<char, 256> host{};
        gethostname(host.data(), host.size() - 1);
        local_info_ = {true, std::hash<std::string_view>()(host.data()), process, generate_random_id(), {}};
        export_lock_ = std::make_shared<ExportLock>(local_info_.export_id, ExportLock::Role::Exporter);

        const DeviceScope scope(context_.device);
        data_ready_ = make_event(cudaEventDisableTiming);
        retired_.push_back(context_.allocate(1));
        TestHandles test_handles{};
        cudaEvent_t event = nullptr;
        cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventInterprocess);
        test_event_ = make_owner<Event>(event);
        // If these fail, the peers fail to open the handles and do not use the direct route.
        cudaIpcGetMemHandle(&test_handles.memory, retired_.back().get());
        if (event != nullptr) cudaIpcGetEventHandle(&test_handles.event, event);
        cudaGetLastError();
        local_info_.sample = std::bit_cast<decltype(local_info_.sample)>(test_handles);
        return local_info_;
    }

    bool can_access_peers(std::span<const PeerInfo> ranks) override {
        const DeviceScope scope(context_.device);
        for (int peer = 0; peer < std::ssize(ranks); ++peer) {
            const PeerInfo& other = ranks[peer];
            if (!is_on_node(other) || other.process == local_info_.process) continue;
            const auto test_handles = std::bit_cast<TestHandles>(other.sample);
            const Imports& imports = imports_.try_emplace(peer, other.export_id).first->second;
            if (!imports.lock.is_open() || !open_ipc_handle(test_handles.memory) ||
                !open_ipc_handle(test_handles.event))
                return false;
        }
        return true;
    }

    void choose(TransportKind kind, std::span<const PeerInfo> ranks) override {
        device_messages_ = kind != TransportKind::HostBuffers && communicator_.messenger().takes_device_memory != 0;
        for (const PeerInfo& other : ranks) {
            const bool direct = kind == TransportKind::Direct && is_on_node(other);
            routes_.push_back(!direct                                ? Route::Messages
                              : other.process == local_info_.process ? Route::Thread
                                                                     : Route::Process);
        }
        export_lock_->unlink();
        if (!uses_route(Route::Process)) imports_.clear();
    }

    void disconnect(int peer) override {
        if (!imports_.contains(peer)) return;
        const DeviceScope scope(context_.device);
        check(cudaStreamSynchronize(context_.stream), "waiting for the device");
        imports_.erase(peer);
    }

    [[nodiscard]] bool can_be_captured() const override {
        return !uses_route(Route::Messages) && !uses_route(Route::Process);
    }

    std::byte* buffer(int index, std::size_t bytes) override {
        Storage& storage = buffers_[index];
        if (bytes <= storage.capacity) return static_cast<std::byte*>(storage.device.get());
        const DeviceScope scope(context_.device);
        const RelaxedCaptureScope relaxed_capture;
        Storage grown;
        grown.capacity = std::max(bytes, storage.capacity + storage.capacity / 2);
        if (uses_route(Route::Process)) grown.capacity = round_up(grown.capacity, kIpcGranularity);
        grown.device = context_.allocate(grown.capacity);
        grown.shared.pointer = grown.device.get();
        if (uses_route(Route::Process))
            check(cudaIpcGetMemHandle(&grown.shared.handle, grown.device.get()), "sharing device memory");
        if (uses_route(Route::Messages) && !device_messages_) {
            void* pinned = nullptr;
            check(cudaMallocHost(&pinned, grown.capacity), "allocating pinned memory");
            grown.pinned = make_owner<Pinned>(pinned);
        }
        // A peer may still have the old buffer mapped.
        if (uses_route(Route::Process) || uses_route(Route::Thread)) retired_.push_back(storage.device);
        storage = std::move(grown);
        return static_cast<std::byte*>(storage.device.get());
    }

    bool prepare(Messages sends, Messages receives) override {
        const DeviceScope scope(context_.device);
        for (const Message& message : sends) {
            if (!is_direct(message)) {
                if (!device_messages_) copy(get_message_address(message), get_device_address(message), message.bytes);
                continue;
            }
            PeerConnection& connection = get_connection(message);
            connection.outgoing.memory = buffers_[message.buffer].shared;
            connection.outgoing.offset = message.offset;
            record_event(connection);
        }
        const auto all_direct = [&](Messages messages) {
            return std::ranges::all_of(messages, [&](const Message& item) { return is_direct(item); });
        };
        start_waits_ = !all_direct(sends) || !all_direct(receives);
        if (start_waits_) check(cudaEventRecord(data_ready_.get(), context_.stream), "recording a message's event");
        return start_waits_;
    }

    void start(Messages sends, Messages receives) override {
        const DeviceScope scope(context_.device);
        if (start_waits_) check(cudaEventSynchronize(data_ready_.get()), "waiting for a message's data");
        for (const Message& message : receives) {
            if (is_direct(message)) {
                communicator_.start_receive(message.peer, message.tag, &get_connection(message, true).incoming,
                                            sizeof(IpcDescriptor));
            } else {
                communicator_.start_receive(message.peer, message.tag, get_message_address(message), message.bytes);
            }
        }
        for (const Message& message : sends) {
            if (is_direct(message)) {
                PeerConnection& connection = get_connection(message);
                communicator_.start_receive(message.peer, get_ack_tag(message.tag), &connection.incoming,
                                            sizeof(IpcDescriptor));
                communicator_.start_send(message.peer, message.tag, &connection.outgoing, sizeof(IpcDescriptor));
                communicator_.traffic.bytes += message.bytes;
            } else {
                communicator_.start_send(message.peer, message.tag, get_message_address(message), message.bytes);
            }
        }
    }

    void finish_receives(Messages receives) override {
        const DeviceScope scope(context_.device);
        for (const Message& message : receives) {
            communicator_.finish_receive(message.peer, message.tag);
            if (!is_direct(message)) {
                if (!device_messages_) copy(get_device_address(message), get_message_address(message), message.bytes);
                continue;
            }
            PeerConnection& connection = get_connection(message, true);
            wait_for_peer_event(message.peer, connection.incoming);
            copy(get_device_address(message),
                 get_peer_memory(message.peer, connection.incoming.memory) + connection.incoming.offset, message.bytes);
            record_event(connection);
            communicator_.send(message.peer, get_ack_tag(message.tag), &connection.outgoing, sizeof(IpcDescriptor));
            if (message.tag == Tag::Forces)
                communicator_.receive(message.peer, Tag::Receipt, &receipt_, sizeof receipt_);
        }
    }

    void finish_sends(Messages sends, bool ends_graph) override {
        const DeviceScope scope(context_.device);
        for (const Message& item : sends) {
            if (!is_direct(item)) continue;
            // In any order, since one thread may drive several clients.
            const Message& message =
                *std::ranges::find(sends, communicator_.finish_any_receive(get_ack_tag(item.tag)), &Message::peer);
            const IpcDescriptor& ack = get_connection(message).incoming;
            if (!(ends_graph && ack.captured)) wait_for_peer_event(message.peer, ack);
            if (message.tag == Tag::Forces) communicator_.send(message.peer, Tag::Receipt, &receipt_, sizeof receipt_);
        }
        for (const Message& message : sends) communicator_.finish_send(message.peer, message.tag);
    }

private:
    enum class Route { Messages, Thread, Process };

    struct Storage {
        std::size_t capacity = 0;
        std::shared_ptr<void> device;
        SharedMemory shared;
        Pinned pinned;
    };

    /// The local state of the direct transfers with one peer, tag and direction.
    struct PeerConnection {
        Event event;
        IpcDescriptor outgoing{};
        IpcDescriptor incoming{};
    };

    /// What this rank has opened of one other process's exports, by their addresses there. That peer frees nothing
    /// while the lock is held, so the addresses are unique. The lock is released last.
    struct Imports {
        explicit Imports(std::uint64_t export_id) : lock(export_id, ExportLock::Role::Importer) {}

        ExportLock lock;
        std::map<void*, Event> events;
        std::map<void*, Mapping> mappings;
    };

    static Tag get_ack_tag(Tag tag) {
        return tag == Tag::Grid ? Tag::GridDone : tag == Tag::Atoms ? Tag::AtomsDone : Tag::ForcesDone;
    }

    [[nodiscard]] bool is_on_node(const PeerInfo& other) const {
        return other.on_gpu && other.node == local_info_.node;
    }
    [[nodiscard]] bool is_direct(const Message& message) const { return routes_[message.peer] != Route::Messages; }
    [[nodiscard]] bool uses_route(Route route) const { return std::ranges::contains(routes_, route); }

    std::byte* get_device_address(const Message& message) {
        return static_cast<std::byte*>(buffers_[message.buffer].device.get()) + message.offset;
    }

    std::byte* get_message_address(const Message& message) {
        return device_messages_ ? get_device_address(message)
                                : static_cast<std::byte*>(buffers_[message.buffer].pinned.get()) + message.offset;
    }

    void copy(void* target, const void* source, std::size_t bytes) const {
        check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, context_.stream), "copying a message");
    }

    PeerConnection& get_connection(const Message& message, bool receives = false) {
        PeerConnection& connection = connections_[{message.peer, message.tag, receives}];
        if (connection.event) return connection;
        const RelaxedCaptureScope relaxed_capture;
        const bool is_interprocess = routes_[message.peer] == Route::Process;
        connection.event = make_event(cudaEventDisableTiming | (is_interprocess ? cudaEventInterprocess : 0));
        connection.outgoing.event.pointer = connection.event.get();
        if (is_interprocess)
            check(cudaIpcGetEventHandle(&connection.outgoing.event.handle, connection.event.get()), "sharing an event");
        return connection;
    }

    void record_event(PeerConnection& connection) const {
        check(cudaEventRecord(connection.event.get(), context_.stream), "recording a message's event");
        connection.outgoing.captured = context_.capturing_graph() != nullptr;
    }

    void wait_for_peer_event(int peer, const IpcDescriptor& descriptor) {
        cudaEvent_t event = routes_[peer] == Route::Thread ? descriptor.event.pointer
                                                           : import_handle(&Imports::events, peer, descriptor.event);
        check(cudaStreamWaitEvent(context_.stream, event), "waiting for a peer");
    }

    std::byte* get_peer_memory(int peer, const SharedMemory& memory) {
        if (routes_[peer] == Route::Process)
            return static_cast<std::byte*>(import_handle(&Imports::mappings, peer, memory));
        cudaPointerAttributes attributes{};
        check(cudaPointerGetAttributes(&attributes, memory.pointer), "inspecting a peer's memory");
        if (attributes.device != context_.device && peer_devices_.insert(attributes.device).second) {
            // Without peer access, the copy is staged through the host.
            const RelaxedCaptureScope relaxed_capture;
            if (cudaDeviceEnablePeerAccess(attributes.device, 0) != cudaSuccess) cudaGetLastError();
        }
        return static_cast<std::byte*>(memory.pointer);
    }

    template <class Owner, class Shared>
    Owner::pointer import_handle(std::map<void*, Owner> Imports::* table, int peer, const Shared& shared) {
        Imports& imports = imports_.at(peer);
        Owner& owner = (imports.*table)[shared.pointer];
        if (owner) return owner.get();
        imports.lock.acquire();
        owner = open_ipc_handle(shared.handle);
        if (!owner) fail(ErrorCode::DeviceFailure, "CUDA could not open an IPC handle exported by rank ", peer);
        return owner.get();
    }

    std::shared_ptr<StreamExecutor> executor_;
    const Context& context_;
    Communicator& communicator_;
    PeerInfo local_info_;
    std::vector<Route> routes_;
    bool device_messages_ = false;
    bool start_waits_ = false;
    std::byte receipt_{};
    Event data_ready_;
    Event test_event_;
    std::map<int, Storage> buffers_;
    std::vector<std::shared_ptr<void>> retired_;
    std::map<std::tuple<int, Tag, bool>, PeerConnection> connections_;
    std::shared_ptr<ExportLock> export_lock_;
    std::map<int, Imports> imports_;  ///< By peer.
    std::set<int> peer_devices_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(const std::shared_ptr<StreamExecutor>& executor, Communicator& communicator) {
    return std::make_unique<DeviceTransport>(executor, communicator);
}

}  // namespace ewaldine::cuda
