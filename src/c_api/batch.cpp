#include "c_api/convert.hpp"
#include "c_api/exceptions.hpp"

using namespace ewaldine;
using namespace ewaldine::c_api;

struct ewaldine_batch_plan {
    BatchPlan plan;
};

ewaldine_status ewaldine_batch_plan_create(const ewaldine_batch_options* options, ewaldine_batch_plan** plan) {
    return translate_exceptions([&] {
        ewaldine_batch_plan*& created = require_non_null(plan, "the output pointer plan") = nullptr;
        const ewaldine_batch_options c_options = get_or_default(options);
        BatchOptions converted{.device = from_c(c_options.device), .precision = from_c(c_options.precision)};
        if (c_options.tolerance != 0) converted.tolerance = c_options.tolerance;
        if (c_options.parameters != nullptr) converted.parameters = from_c(c_options.parameters);
        if (c_options.coulomb_constant != 0) converted.coulomb_constant = c_options.coulomb_constant;
        created = new ewaldine_batch_plan{BatchPlan(converted)};
    });
}

void ewaldine_batch_plan_destroy(ewaldine_batch_plan* plan) { delete plan; }

ewaldine_status ewaldine_batch_plan_compute(ewaldine_batch_plan* plan, const ewaldine_batch* batch,
                                            const ewaldine_batch_direction* direction,
                                            const ewaldine_batch_request* request) {
    return translate_exceptions([&] {
        BatchPlan& impl = require_non_null(plan, "plan").plan;
        const auto& [atoms, systems, positions, charges, cells, indices] = require_non_null(batch, "batch");
        const ewaldine_batch_request& requested = require_non_null(request, "request");
        const Batch input{to_view(positions, atoms, 3),
                          to_view(charges, atoms, 1),
                          to_view(cells, systems, 9),
                          {indices, sizeof(std::int32_t)}};
        const BatchOutputs outputs{to_view(requested.energies, systems, 1), to_view(requested.forces, atoms, 3),
                                   to_view(requested.potentials, atoms, 1), to_view(requested.virials, systems, 9),
                                   to_view(requested.cell_gradients, systems, 9)};
        const BatchCall call{requested.threads, requested.stream, requested.skip_wait == 0};
        if (direction == nullptr) return impl.compute(input, outputs, call);
        impl.differentiate(input,
                           {to_view(direction->positions, atoms, 3), to_view(direction->charges, atoms, 1),
                            to_view(direction->cells, systems, 9)},
                           outputs, call);
    });
}
