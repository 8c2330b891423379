// The messages between a client and its server in a step.
//
// The client sends a header, any weights, and its atoms. The server answers with the outputs, any state energies, and a
// reply. Both send all of these even when the step fails, so every posted receive is matched.
#pragma once

#include "distributed/rank_context.hpp"

namespace ewaldine::distributed {

struct Header {
    bool is_closing = false;
    Failure failure;
    Matrix cell{};
    std::array<bool, 3> periodic{};
    Parameters parameters;
    double coulomb_constant = 0;
    std::size_t count = 0;
    std::size_t states = 0;  ///< Zero for plain charges.
    Precision input_precision = Precision::Double;
    Precision output_precision = Precision::Double;
    Terms terms = Terms::None;
    bool energy = false;
    bool virial = false;
    bool forces = false;
    bool potentials = false;

    /// Neither message is ever empty, since it also synchronises two streams.
    [[nodiscard]] std::size_t get_input_bytes() const {
        return std::max<std::size_t>(8, count * (3 + get_charge_set_count()) * get_element_bytes(input_precision));
    }
    [[nodiscard]] std::size_t get_output_bytes() const {
        return std::max<std::size_t>(
            8, count * ((forces ? 3 : 0) + (potentials ? 1 : 0)) * get_element_bytes(output_precision));
    }

    [[nodiscard]] std::size_t get_charge_set_count() const { return std::max<std::size_t>(states, 1); }

    /// The messages' arrays.
    [[nodiscard]] View get_positions_view(std::byte* input, Device device) const {
        return make_contiguous_view(input, count, 3, input_precision, device);
    }
    [[nodiscard]] View get_charges_view(const DeviceQueue& queue, std::byte* input, std::size_t set,
                                        Device device) const {
        const auto offset = static_cast<std::ptrdiff_t>(count * (3 + set)) * get_element_bytes(input_precision);
        return make_contiguous_view(queue.offset_address(input, offset), count, 1, input_precision, device);
    }
    [[nodiscard]] View get_forces_view(std::byte* output, Device device) const {
        return forces ? make_contiguous_view(output, count, 3, output_precision, device) : View{};
    }
    [[nodiscard]] View get_potentials_view(const DeviceQueue& queue, std::byte* output, Device device) const {
        const auto offset = static_cast<std::ptrdiff_t>(forces ? 3 * count : 0) * get_element_bytes(output_precision);
        return potentials
                   ? make_contiguous_view(queue.offset_address(output, offset), count, 1, output_precision, device)
                   : View{};
    }
};

struct Reply {
    Failure failure;
    Result result;
};

/// Each server serves a contiguous range of clients. `client` and the result are indices within their roles.
inline int get_server_index(int client, int clients, int servers) {
    return static_cast<int>(std::int64_t{client} * servers / clients);
}

}  // namespace ewaldine::distributed
