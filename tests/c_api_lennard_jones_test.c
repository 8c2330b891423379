/* Lennard-Jones and neighbour lists through the C API. */
#include <ewaldine/ewaldine.h>
#include <math.h>

#include "support/check.h"

/* Atoms 0 and 1 are 0.3 apart, which is their sigma. Atom 2 is 1.5 from atom 0, beyond the cutoff. */
static const double positions[] = {0, 0, 0, 0.3, 0, 0, 0, 1.5, 0};
static const double charges[] = {0, 0, 0};
static const double cell[] = {4, 0, 0, 0, 4, 0, 0, 0, 4};
static const double sigma[] = {0.2, 0.4, 0.3};
static const double epsilon[] = {0.25, 1, 0.5};
static const int grid[] = {16, 16, 16};
static const ewaldine_atoms atoms = {.count = 3, .positions = {.data = positions}, .charges = {.data = charges}};

static bool is_near(double actual, double expected) { return fabs(actual - expected) <= 1e-12 * (1 + fabs(expected)); }

static void test_terms(ewaldine_plan* plan) {
    double forces[9];
    const ewaldine_request request = {.forces = {.data = forces}};
    ewaldine_result result;
    CHECK(ewaldine_plan_compute(plan, &atoms, &request, &result) == EWALDINE_OK);
    CHECK(is_near(result.energy, 0) && is_near(forces[3], 40) && forces[7] == 0);

    ewaldine_lennard_jones term = {
        .atom_count = 3, .sigma = sigma, .epsilon = epsilon, .mixing = EWALDINE_MIXING_GEOMETRIC, .cutoff = 1};
    const double ratio6 = pow(0.08 / 0.09, 3);
    CHECK(ewaldine_plan_set_lennard_jones(plan, &term) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &atoms, &request, &result) == EWALDINE_OK);
    CHECK(is_near(result.lennard_jones_pairs, 2 * ratio6 * (ratio6 - 1)));

    const int32_t types[] = {0, 1, 0};
    const double c6[] = {0, 1e-3, 1e-3, 0};
    const double c12[] = {0, 0, 0, 0};
    const ewaldine_listed_pair listed = {2, 0, 1, 2};
    term = (ewaldine_lennard_jones){.atom_count = 3,
                                    .types = types,
                                    .type_count = 2,
                                    .c6 = c6,
                                    .c12 = c12,
                                    .cutoff = 1,
                                    .long_range = EWALDINE_LONG_RANGE_TAIL,
                                    .listed_pairs = &listed,
                                    .listed_pair_count = 1};
    CHECK(ewaldine_plan_set_lennard_jones(plan, &term) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &atoms, &request, &result) == EWALDINE_OK);
    CHECK(is_near(result.lennard_jones_pairs, -1e-3 / pow(0.3, 6)));
    CHECK(is_near(result.lennard_jones_listed_pairs, 2 / pow(1.5, 12) - 1 / pow(1.5, 6)));
    CHECK(is_near(result.lennard_jones_long_range, -2 * acos(-1) / 3 * 4e-3 / 64));
    CHECK(is_near(result.energy,
                  result.lennard_jones_pairs + result.lennard_jones_listed_pairs + result.lennard_jones_long_range));

    term.modifier = EWALDINE_MODIFIER_POTENTIAL_SWITCH;
    term.switch_distance = 0.1;
    term.cutoff = 0.5;
    CHECK(ewaldine_plan_set_lennard_jones(plan, &term) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &atoms, &request, &result) == EWALDINE_OK);
    CHECK(is_near(result.lennard_jones_pairs, -0.5e-3 / pow(0.3, 6)));
    const ewaldine_request coulomb = {.terms = EWALDINE_TERM_PAIRS | EWALDINE_TERM_MESH};
    CHECK(ewaldine_plan_compute(plan, &atoms, &coulomb, &result) == EWALDINE_OK && result.energy == 0);

    CHECK(ewaldine_plan_set_lennard_jones(plan, nullptr) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &atoms, &request, &result) == EWALDINE_OK);
    CHECK(result.energy == 0 && result.lennard_jones_pairs == 0 && forces[3] == 0);
}

static void test_mesh(ewaldine_plan* plan) {
    ewaldine_parameters mesh;
    CHECK(ewaldine_spme_parameters(3, 1, grid, 4, &mesh) == EWALDINE_OK);
    const ewaldine_lennard_jones term = {.atom_count = 3,
                                         .sigma = sigma,
                                         .epsilon = epsilon,
                                         .cutoff = 1,
                                         .long_range = EWALDINE_LONG_RANGE_MESH,
                                         .mesh_parameters = &mesh};
    CHECK_FAILS(ewaldine_plan_set_lennard_jones(plan, &term), EWALDINE_INVALID_INPUT, "interaction = dispersion");
    mesh.interaction = EWALDINE_DISPERSION;
    CHECK(ewaldine_plan_set_lennard_jones(plan, &term) == EWALDINE_OK);
    ewaldine_result result;
    CHECK(ewaldine_plan_compute(plan, &atoms, nullptr, &result) == EWALDINE_OK && result.lennard_jones_long_range != 0);
}

static void test_skin_and_statistics(ewaldine_plan* plan) {
    ewaldine_parameters parameters;
    CHECK(ewaldine_plan_get_parameters(plan, &parameters) == EWALDINE_OK && parameters.skin == 0);
    const double skins[] = {-1, 0, 0.125};
    for (int k = 0; k < 3; ++k) {
        parameters.skin = skins[k];
        CHECK(ewaldine_plan_set_parameters(plan, &parameters) == EWALDINE_OK);
        CHECK(ewaldine_plan_get_parameters(plan, &parameters) == EWALDINE_OK && parameters.skin == skins[k]);
    }
    parameters.skin = NAN;
    CHECK_FAILS(ewaldine_plan_set_parameters(plan, &parameters), EWALDINE_INVALID_INPUT, "skin");

    ewaldine_statistics before;
    ewaldine_statistics after;
    CHECK(ewaldine_plan_compute(plan, &atoms, nullptr, nullptr) == EWALDINE_OK);
    CHECK(ewaldine_plan_statistics(plan, &before) == EWALDINE_OK && before.lennard_jones_seconds > 0);
    CHECK(ewaldine_plan_reset_neighbour_lists(plan) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &atoms, nullptr, nullptr) == EWALDINE_OK);
    CHECK(ewaldine_plan_statistics(plan, &after) == EWALDINE_OK);
    CHECK(after.lennard_jones_list_builds == before.lennard_jones_list_builds + 1);
}

static void test_invalid_terms(ewaldine_plan* plan) {
    const int32_t types[] = {0, 0, 0};
    const struct {
        ewaldine_lennard_jones term;
        const char* substring;
    } cases[] = {
        {{}, "cutoff"},
        {{.atom_count = 3, .cutoff = 1}, "lennard_jones.sigma is null"},
        {{.atom_count = 3, .sigma = sigma, .cutoff = 1}, "lennard_jones.epsilon is null"},
        {{.atom_count = 3, .types = types, .type_count = 1, .c6 = sigma, .cutoff = 1}, "lennard_jones.c12 is null"},
        {{.atom_count = 3, .types = types, .c6 = sigma, .c12 = sigma, .cutoff = 1}, "type"},
        {{.atom_count = 3, .sigma = sigma, .epsilon = epsilon, .types = types, .cutoff = 1}, "both"},
        {{.cutoff = 1, .listed_pair_count = 2}, "lennard_jones.listed_pairs is null"},
        {{.cutoff = 1, .long_range = (ewaldine_long_range)3}, "long_range"},
    };
    for (size_t k = 0; k < sizeof cases / sizeof *cases; ++k)
        CHECK_FAILS(ewaldine_plan_set_lennard_jones(plan, &cases[k].term), EWALDINE_INVALID_INPUT, cases[k].substring);
    const ewaldine_lennard_jones too_many = {
        .types = types, .type_count = 4097, .c6 = sigma, .c12 = sigma, .cutoff = 1};
    CHECK_FAILS(ewaldine_plan_set_lennard_jones(plan, &too_many), EWALDINE_LIMIT_EXCEEDED, "4096");
    CHECK_FAILS(ewaldine_plan_set_lennard_jones(nullptr, nullptr), EWALDINE_INVALID_INPUT, "plan");
    CHECK_FAILS(ewaldine_plan_reset_neighbour_lists(nullptr), EWALDINE_INVALID_INPUT, "plan");
}

static void test_device(ewaldine_device_kind kind) {
    ewaldine_parameters parameters;
    CHECK(ewaldine_spme_parameters(3, 1, grid, 4, &parameters) == EWALDINE_OK);
    const ewaldine_lennard_jones term = {.atom_count = 3, .sigma = sigma, .epsilon = epsilon, .cutoff = 1};
    const ewaldine_plan_options options = {.device = {kind, 0}, .time_stages = 1, .lennard_jones = &term};
    ewaldine_plan* plan = nullptr;
    const ewaldine_status status = ewaldine_plan_create(cell, &parameters, &options, &plan);
    if (kind == EWALDINE_CUDA && status == EWALDINE_NO_DEVICE) return;
    CHECK(status == EWALDINE_OK);
    test_invalid_terms(plan);
    test_skin_and_statistics(plan);
    test_terms(plan);
    test_mesh(plan);
    ewaldine_plan_destroy(plan);
}

int main() {
    test_device(EWALDINE_CPU);
    test_device(EWALDINE_CUDA);
    return failures == 0 ? 0 : 1;
}
