#include <bit>
#include <tuple>

#include "c_api/exceptions.hpp"

struct ewaldine_ranks {
    ewaldine::Ranks ranks;
};

struct ewaldine_distributed_plan {
    ewaldine::Ranks ranks;
    ewaldine::DistributedPlan plan;
    std::vector<ewaldine::ConstView> states{};
};

struct ewaldine_client {
    ewaldine::MeshClient client;
    ewaldine::Parameters parameters;
    std::vector<ewaldine::ConstView> states{};
};

using namespace ewaldine;
using namespace ewaldine::c_api;

namespace {

RankOptions to_rank_options(const ewaldine_rank_options* options) {
    return {static_cast<Layout>(get_or_default(options).layout),
            static_cast<TransportKind>(get_or_default(options).transport)};
}

/// Returns make(ranks, cell, parameters, options, rank options) in `handle`.
template <class Handle, class Make>
ewaldine_status create(const ewaldine_ranks* c_ranks, const double* cell, const ewaldine_parameters* parameters,
                       const ewaldine_plan_options* options, const ewaldine_rank_options* rank_options, Handle** handle,
                       const Make& make) {
    return translate_exceptions([&] {
        const Ranks& ranks = require_non_null(c_ranks, "ranks").ranks;
        OptionStorage storage;
        const auto [lattice, converted, plan_options] = ranks.together([&] {
            require_non_null(handle, "the output pointer for the handle") = nullptr;
            return std::tuple(to_cell(cell, from_c(parameters)), from_c(parameters),
                              from_c(get_or_default(options), storage));
        });
        *handle = new Handle(make(ranks, lattice, converted, plan_options, to_rank_options(rank_options)));
    });
}

std::pair<Atoms, Request> convert_arguments(const ewaldine_atoms* atoms, const ewaldine_request* request,
                                            std::vector<ConstView>& states) {
    const Atoms converted = from_c(atoms, states);
    return {converted, from_c(get_or_default(request), atoms->count, atoms->state_count)};
}

}  // namespace

ewaldine_status ewaldine_ranks_create(const ewaldine_messenger* messenger, ewaldine_ranks** ranks) {
    return translate_exceptions([&] {
        require_non_null(ranks, "the output pointer ranks") = nullptr;
        *ranks = new ewaldine_ranks{Ranks(require_non_null(messenger, "messenger"))};
    });
}

ewaldine_status ewaldine_ranks_create_threads(int count, ewaldine_ranks** ranks) {
    return translate_exceptions([&] {
        require_non_null(ranks, "the output pointer ranks");
        for (const Ranks& member : Ranks::threads(count)) ranks[member.rank()] = new ewaldine_ranks{member};
    });
}

void ewaldine_ranks_destroy(ewaldine_ranks* ranks) { delete ranks; }

ewaldine_status ewaldine_distributed_choose_parameters(const ewaldine_ranks* ranks, const ewaldine_atoms* atoms,
                                                       const double cell[9], const ewaldine_choose_options* options,
                                                       ewaldine_parameters* parameters) {
    return translate_exceptions([&] {
        const ewaldine_choose_options c_options = get_or_default(options);
        std::vector<ConstView> states;
        OptionStorage storage;
        const auto [local_atoms, lattice, choose_options] = require_non_null(ranks, "ranks").ranks.together([&] {
            require_non_null(parameters, "parameters");
            return std::tuple(from_c(atoms, states), to_cell(cell, c_options.open_axis), from_c(c_options, storage));
        });
        *parameters = to_c(choose_parameters(ranks->ranks, local_atoms, lattice, choose_options));
    });
}

ewaldine_status ewaldine_distributed_create(const ewaldine_ranks* ranks, const double cell[9],
                                            const ewaldine_parameters* parameters, const ewaldine_plan_options* options,
                                            const ewaldine_rank_options* rank_options,
                                            ewaldine_distributed_plan** plan) {
    return create(ranks, cell, parameters, options, rank_options, plan,
                  [](const Ranks& group, const auto&... arguments) {
                      return ewaldine_distributed_plan{group, {group, arguments...}};
                  });
}

void ewaldine_distributed_destroy(ewaldine_distributed_plan* plan) { delete plan; }

ewaldine_status ewaldine_distributed_compute(ewaldine_distributed_plan* plan, const ewaldine_atoms* atoms,
                                             const ewaldine_request* request, ewaldine_result* result) {
    return translate_exceptions([&] {
        const auto [local_atoms, requested] = require_non_null(plan, "plan").ranks.together([&] {
            return convert_arguments(atoms, request, plan->states);
        });
        const Result computed = plan->plan.compute(local_atoms, requested);
        if (result != nullptr) *result = to_c(computed);
    });
}

ewaldine_status ewaldine_distributed_set_cell(ewaldine_distributed_plan* plan, const double cell[9], int* regridded) {
    return translate_exceptions([&] {
        const Cell lattice =
            require_non_null(plan, "plan").ranks.together([&] { return to_cell(cell, plan->plan.parameters()); });
        const bool changed = plan->plan.set_cell(lattice);
        if (regridded != nullptr) *regridded = changed ? 1 : 0;
    });
}

ewaldine_status ewaldine_distributed_set_parameters(ewaldine_distributed_plan* plan,
                                                    const ewaldine_parameters* parameters) {
    return translate_exceptions([&] {
        const Parameters converted = require_non_null(plan, "plan").ranks.together([&] { return from_c(parameters); });
        plan->plan.set_parameters(converted);
    });
}

ewaldine_status ewaldine_distributed_describe(const ewaldine_distributed_plan* plan, ewaldine_parameters* parameters,
                                              ewaldine_rank_options* chosen, ewaldine_traffic* traffic) {
    return translate_exceptions([&] {
        const DistributedPlan& impl = require_non_null(plan, "plan").plan;
        if (parameters != nullptr) *parameters = to_c(impl.parameters());
        if (chosen != nullptr)
            *chosen = {static_cast<ewaldine_layout>(impl.layout()), static_cast<ewaldine_transport>(impl.transport())};
        if (traffic != nullptr) *traffic = std::bit_cast<ewaldine_traffic>(impl.traffic());
    });
}

ewaldine_status ewaldine_client_create(const ewaldine_ranks* ranks, const double cell[9],
                                       const ewaldine_parameters* parameters, const ewaldine_plan_options* options,
                                       const ewaldine_rank_options* rank_options, ewaldine_client** client) {
    return create(ranks, cell, parameters, options, rank_options, client,
                  [](const Ranks& group, const Cell& lattice, const Parameters& first, const auto&... rest) {
                      return ewaldine_client{{group, lattice, first, rest...}, first};
                  });
}

void ewaldine_client_destroy(ewaldine_client* client) { delete client; }

ewaldine_status ewaldine_client_send(ewaldine_client* client, const double cell[9],
                                     const ewaldine_parameters* parameters, const ewaldine_atoms* atoms,
                                     const ewaldine_request* request) {
    return translate_exceptions([&] {
        MeshClient& impl = require_non_null(client, "client").client;
        std::pair<Atoms, Request> call;
        try {
            if (parameters != nullptr) impl.set_parameters(client->parameters = from_c(parameters));
            if (cell != nullptr) impl.set_cell(to_cell(cell, client->parameters));
            call = convert_arguments(atoms, request, client->states);
        } catch (const Error& error) {
            return impl.send_error(error);
        }
        impl.send(call.first, call.second);
    });
}

ewaldine_status ewaldine_client_receive(ewaldine_client* client, ewaldine_result* result) {
    return translate_exceptions([&] {
        const Result computed = require_non_null(client, "client").client.receive();
        if (result != nullptr) *result = to_c(computed);
    });
}

ewaldine_status ewaldine_serve(const ewaldine_ranks* ranks, const ewaldine_plan_options* options,
                               const ewaldine_rank_options* rank_options) {
    return translate_exceptions([&] {
        OptionStorage storage;
        const PlanOptions converted =
            require_non_null(ranks, "ranks").ranks.together([&] { return from_c(get_or_default(options), storage); });
        MeshServer(ranks->ranks, converted, to_rank_options(rank_options)).serve();
    });
}
