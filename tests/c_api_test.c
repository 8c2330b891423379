/* The C API, linked to the shared library. */
#include <ewaldine/ewaldine.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "support/check.h"

/* Caesium chloride with unit distance between its ions. */
static const double madelung = 1.762674773070988;
static const double edge = 1.1547005383792515;

static void count_call(void* counter) { ++*(int*)counter; }

/* The stages in order give the mesh term, with the grid read, doubled and written back between stages. */
static void test_stages(ewaldine_plan* plan, const ewaldine_atoms* atoms) {
    static double values[64 * 64 * 64];
    double whole[2];
    double staged[2];
    double weights[6 * 5];
    int first[6];
    int calls = 0;
    int ready = 0;
    const ewaldine_request mesh = {.potentials = {.data = whole}, .terms = EWALDINE_TERM_MESH};
    const ewaldine_request outputs = {.potentials = {.data = staged}};
    const ewaldine_request signalled = {.callback = count_call, .callback_data = &calls};
    ewaldine_result expected;
    ewaldine_result result;
    ewaldine_statistics statistics;
    ewaldine_grid grid;
    size_t k;

    CHECK(ewaldine_plan_compute(plan, atoms, &mesh, &expected) == EWALDINE_OK);
    CHECK(ewaldine_stage_window_weights(plan, atoms, first, weights, nullptr) == EWALDINE_OK && first[0] == 0);
    CHECK(fabs(weights[0] + weights[1] + weights[2] + weights[3] + weights[4] - 1) < 1e-14);
    CHECK(ewaldine_stage_spread(plan, atoms) == EWALDINE_OK);
    CHECK(ewaldine_stage_grid(plan, EWALDINE_GRID_REAL, &grid) == EWALDINE_OK);
    grid.data = values;
    grid.device.kind = EWALDINE_CPU;
    CHECK(grid.shape[0] * grid.strides[0] <= 64 * 64 * 64 && ewaldine_stage_read(plan, &grid) == EWALDINE_OK);
    for (k = 0; k < sizeof values / sizeof *values; ++k) values[k] *= 2;
    CHECK(ewaldine_stage_write(plan, &grid) == EWALDINE_OK);
    CHECK(ewaldine_stage_forward_fft(plan) == EWALDINE_OK && ewaldine_stage_solve(plan, 1, 0) == EWALDINE_OK);
    CHECK(ewaldine_stage_inverse_fft(plan) == EWALDINE_OK && ewaldine_stage_gather(plan, 2, &outputs) == EWALDINE_OK);
    CHECK(ewaldine_plan_wait(plan, &result) == EWALDINE_OK);
    CHECK(fabs(result.mesh - 4 * expected.mesh) < 1e-11 && fabs(staged[1] - 2 * whole[1]) < 1e-11);

    CHECK(ewaldine_plan_compute(plan, atoms, &signalled, nullptr) == EWALDINE_OK && calls == 1);
    CHECK(ewaldine_plan_ready(plan, &ready) == EWALDINE_OK && ready == 1);
    CHECK(ewaldine_plan_statistics(plan, &statistics) == EWALDINE_OK && statistics.sorts > 0);
}

static void test_tuning(const ewaldine_atoms* atoms, const double* cell, const ewaldine_plan_options* options) {
    const ewaldine_tune_options tuning = {.tolerance = 1e-3, .cutoff = 1.5, .seconds = 0.1};
    ewaldine_parameters parameters;
    ewaldine_polynomial polynomial;
    ewaldine_statistics statistics;
    ewaldine_plan* plan = nullptr;
    double error = 0;
    char text[14];
    double at_cutoff = 0;
    int k;

    CHECK(ewaldine_tune(atoms, cell, options, &tuning, &parameters) == EWALDINE_OK);
    CHECK(parameters.cutoff == 1.5 && parameters.promise.measured == 1 && parameters.promise.strain == 0.01);
    CHECK(ewaldine_describe_parameters(&parameters, text, sizeof text) == EWALDINE_OK &&
          strcmp(text, "prolate split") == 0);
    CHECK(ewaldine_pair_polynomial(&parameters, EWALDINE_DOUBLE, &polynomial) == EWALDINE_OK);
    for (k = 0; k < polynomial.terms; ++k) at_cutoff += polynomial.potential[k];
    CHECK(fabs(at_cutoff - 1 / 1.5) < 1e-13);

    CHECK(ewaldine_plan_create(cell, &parameters, options, &plan) == EWALDINE_OK);
    CHECK(ewaldine_plan_check_accuracy(plan, atoms, &error) == EWALDINE_OK && error > 0 && error <= 1e-3);
    CHECK(ewaldine_plan_statistics(plan, &statistics) == EWALDINE_OK && statistics.estimated_error == error);
    ewaldine_plan_destroy(plan);
}

static void test_device(ewaldine_device device) {
    const double cell[9] = {edge, 0, 0, 0, edge, 0, 0, 0, edge};
    const double doubled[9] = {2 * edge, 0, 0, 0, 2 * edge, 0, 0, 0, 2 * edge};
    double xyzq[8] = {0, 0, 0, 1, edge / 2, edge / 2, edge / 2, -1};
    float forces[6] = {9, 9, 9, 9, 9, 9};
    double potentials[2] = {0, 0};
    const ewaldine_atoms atoms = {
        .count = 2, .positions = {.data = xyzq, .stride = 4}, .charges = {.data = xyzq + 3, .stride = 4}};
    const ewaldine_choose_options choice = {.tolerance = 1e-9};
    const ewaldine_plan_options options = {.device = device, .coulomb_constant = 1};
    const ewaldine_request request = {
        .forces = {.data = forces, .precision = EWALDINE_SINGLE}, .potentials = {.data = potentials}, .virial = 1};
    const ewaldine_request self_only = {.terms = EWALDINE_TERM_SELF};
    const ewaldine_exclusion halved = {0, 1, 0.5};
    ewaldine_parameters parameters;
    ewaldine_parameters current;
    ewaldine_result result;
    ewaldine_errors errors;
    ewaldine_plan* plan = nullptr;
    int regridded = 0;

    CHECK(ewaldine_choose_parameters(&atoms, cell, &choice, &parameters) == EWALDINE_OK);
    if (ewaldine_plan_create(cell, &parameters, &options, &plan) == EWALDINE_NO_DEVICE &&
        device.kind == EWALDINE_CUDA) {
        printf("skipped on the GPU: %s\n", ewaldine_last_error());
        return;
    }
    CHECK(ewaldine_plan_compute(plan, &atoms, &request, &result) == EWALDINE_OK);
    CHECK(fabs(result.energy + madelung) < 1e-9);
    CHECK(fabs(result.mesh + result.pairs + result.self + result.exclusions + result.background - result.energy) <
          1e-12);
    CHECK(fabs(result.virial[4] + madelung / 3) < 1e-8);
    CHECK(fabs(potentials[1] - madelung) < 1e-9);
    CHECK(fabsf(forces[5]) < 1e-8F);
    CHECK(ewaldine_plan_estimate_error(plan, &atoms, &errors) == EWALDINE_OK && errors.potential < 1e-9);

    CHECK(ewaldine_plan_enqueue(plan, &atoms, &self_only) == EWALDINE_OK);
    CHECK(ewaldine_plan_wait(plan, &result) == EWALDINE_OK && result.energy == result.self && result.self < 0);

    CHECK(ewaldine_plan_set_exclusions(plan, &halved, 1) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &atoms, nullptr, &result) == EWALDINE_OK);
    CHECK(fabs(result.energy + madelung - 0.5) < 1e-9);

    CHECK(ewaldine_plan_set_cell(plan, doubled, &regridded) == EWALDINE_OK && regridded == 1);
    CHECK(ewaldine_plan_get_parameters(plan, &current) == EWALDINE_OK);
    CHECK(current.cutoff == parameters.cutoff && current.grid[0] > parameters.grid[0] &&
          current.promise.tolerance == 1e-9);
    CHECK(ewaldine_spme_parameters(3, 1, current.grid, 5, &parameters) == EWALDINE_OK);
    CHECK(ewaldine_plan_set_parameters(plan, &parameters) == EWALDINE_OK);
    CHECK(ewaldine_plan_get_parameters(plan, &current) == EWALDINE_OK);
    CHECK(current.window == EWALDINE_WINDOW_BSPLINE && current.order == 5 && current.alpha == 3 &&
          current.promise.tolerance == 0);

    test_stages(plan, &atoms);
    test_tuning(&atoms, cell, &options);

    xyzq[5] = NAN;
    CHECK_FAILS(ewaldine_plan_compute(plan, &atoms, nullptr, nullptr), EWALDINE_INVALID_INPUT, "position of atom 1");
    CHECK_FAILS(ewaldine_plan_compute(plan, nullptr, nullptr, nullptr), EWALDINE_INVALID_INPUT, "atoms");
    CHECK_FAILS(ewaldine_plan_set_cell(plan, nullptr, nullptr), EWALDINE_INVALID_INPUT, "cell is null");
    ewaldine_plan_destroy(plan);
}

/* A square lattice of alternating charges as a slab, in two states, with a probe and per-atom outputs. */
static void test_slab_with_states() {
    const double square_lattice_madelung = 1.6155426267128247;
    const double cell[9] = {1, 1, 0, 1, -1, 0, 0, 0, 0};
    const double positions[6] = {0, 0, 0, 1, 0, 0};
    const double charges[2][2] = {{1, -1}, {2, -2}};
    const double weights[2] = {0.75, 0.25};
    const double probe[3] = {0.5, 0, 0};
    const ewaldine_array states[2] = {{.data = charges[0]}, {.data = charges[1]}};
    const ewaldine_atoms atoms = {.count = 2, .positions = {.data = positions}, .states = states, .state_count = 2};
    const ewaldine_choose_options choice = {.tolerance = 1e-9, .alpha = 3, .open_axis = EWALDINE_OPEN_C};
    const ewaldine_plan_options options = {.coulomb_constant = 1};
    double energies[2];
    double atom_energies[2];
    double virials[18];
    double potential = 1;
    double field[3];
    double grid[2];
    const ewaldine_request request = {.weights = weights,
                                      .state_energies = {.data = energies},
                                      .probe_count = 1,
                                      .probes = {.data = probe},
                                      .probe_potentials = {.data = &potential},
                                      .probe_fields = {.data = field},
                                      .potential_grid_shape = {2, 1, 1},
                                      .potential_grid = {.data = grid},
                                      .atom_energies = {.data = atom_energies},
                                      .atom_virials = {.data = virials},
                                      .potential_grid_origin = {1, 0, 0},
                                      .potential_grid_vectors = {1}};
    ewaldine_parameters parameters;
    ewaldine_plan* plan = nullptr;
    ewaldine_result result;
    ewaldine_result second;
    CHECK(ewaldine_choose_parameters(&atoms, cell, &choice, &parameters) == EWALDINE_OK);
    CHECK(ewaldine_plan_create(cell, &parameters, &options, &plan) == EWALDINE_OK);
    CHECK(ewaldine_plan_set_cell(plan, cell, nullptr) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &atoms, &request, &result) == EWALDINE_OK);
    CHECK(fabs(energies[0] + square_lattice_madelung) < 1e-8 &&
          fabs(energies[1] + 4 * square_lattice_madelung) < 1e-8 &&
          fabs(result.energy + 1.75 * square_lattice_madelung) < 1e-8);
    CHECK(fabs(2 * atom_energies[1] - result.energy) < 1e-8 && fabs(4 * virials[9] - result.energy) < 1e-8);
    CHECK(fabs(potential) < 1e-8 && field[0] > 1 && grid[0] < -1 && fabs(grid[1]) < 1e-8);

    CHECK(ewaldine_stage_select_state(plan, 1, 1) == EWALDINE_OK && ewaldine_stage_spread(plan, &atoms) == EWALDINE_OK);
    CHECK(ewaldine_stage_forward_fft(plan) == EWALDINE_OK && ewaldine_stage_solve(plan, 1, 0) == EWALDINE_OK);
    CHECK(ewaldine_plan_wait(plan, &second) == EWALDINE_OK && fabs(second.mesh / 4 - result.mesh / 1.75) < 1e-10);
    ewaldine_plan_destroy(plan);
}

static void test_dispersion() {
    const double cube[9] = {1, 0, 0, 0, 1, 0, 0, 0, 1};
    const double position[3] = {0, 0, 0};
    const double root = 1;
    const ewaldine_atoms atoms = {.count = 1, .positions = {.data = position}, .charges = {.data = &root}};
    const ewaldine_choose_options choice = {.tolerance = 1e-9, .interaction = EWALDINE_DISPERSION};
    ewaldine_parameters parameters;
    ewaldine_plan* plan = nullptr;
    ewaldine_result result;
    CHECK(ewaldine_choose_parameters(&atoms, cube, &choice, &parameters) == EWALDINE_OK);
    CHECK(ewaldine_plan_create(cube, &parameters, nullptr, &plan) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &atoms, nullptr, &result) == EWALDINE_OK &&
          fabs(2 * result.energy + 8.401923975) < 1e-8);
    ewaldine_plan_destroy(plan);
}

static void test_invalid_inputs() {
    const double flat[9] = {1, 0, 0, 0, 1, 0, 1, 1, 0};
    const double cube[9] = {1, 0, 0, 0, 1, 0, 0, 0, 1};
    const int small[3] = {8, 8, 8};
    const int huge[3] = {2000, 2000, 2000};
    ewaldine_parameters parameters = {};
    ewaldine_plan* plan = nullptr;

    CHECK_FAILS(ewaldine_plan_create(cube, &parameters, nullptr, &plan), EWALDINE_INVALID_INPUT,
                "split must be 1 or 2");
    CHECK_FAILS(ewaldine_spme_parameters(3, 1, huge, 4, &parameters), EWALDINE_LIMIT_EXCEEDED, "2000 x 2000 x 2000");
    CHECK(ewaldine_spme_parameters(3, 1, small, 4, &parameters) == EWALDINE_OK);
    CHECK_FAILS(ewaldine_plan_create(flat, &parameters, nullptr, &plan), EWALDINE_INVALID_INPUT, "flat");
    CHECK(plan == nullptr);
    CHECK_FAILS(ewaldine_plan_wait(nullptr, nullptr), EWALDINE_INVALID_INPUT, "plan is null");
    ewaldine_plan_destroy(nullptr);
}

/* Two cells of caesium chloride, the second twice as large. Energies are quadratic in the charges. */
static void test_batch() {
    const double positions[12] = {0, 0, 0, 0, 0, 0, edge, edge, edge, edge / 2, edge / 2, edge / 2};
    const double charges[4] = {1, 1, -1, -1};
    const double cells[18] = {edge, 0, 0, 0, edge, 0, 0, 0, edge, 2 * edge, 0, 0, 0, 2 * edge, 0, 0, 0, 2 * edge};
    const int32_t systems[4] = {0, 1, 1, 0};
    double energies[2];
    const ewaldine_batch_options options = {.tolerance = 1e-8, .coulomb_constant = 1};
    ewaldine_batch batch = {4, 2, {.data = positions}, {.data = charges}, {.data = cells}, systems};
    const ewaldine_batch_direction direction = {.charges = {.data = charges}};
    const ewaldine_batch_request request = {.energies = {.data = energies}};
    ewaldine_batch_plan* plan = nullptr;

    CHECK(ewaldine_batch_plan_create(&options, &plan) == EWALDINE_OK);
    CHECK(ewaldine_batch_plan_compute(plan, &batch, nullptr, &request) == EWALDINE_OK);
    CHECK(fabs(energies[0] + madelung) < 1e-8 && fabs(energies[1] + madelung / 2) < 1e-8);
    CHECK(ewaldine_batch_plan_compute(plan, &batch, &direction, &request) == EWALDINE_OK);
    CHECK(fabs(energies[0] + 2 * madelung) < 2e-8);
    batch.systems = nullptr;
    CHECK_FAILS(ewaldine_batch_plan_compute(plan, &batch, nullptr, &request), EWALDINE_INVALID_INPUT, "which system");
    ewaldine_batch_plan_destroy(plan);
}

static void test_matching() {
    const double positions[6] = {0.1, 0.2, 0.3, 1.0, 0.7, 1.9};
    const double charges[2] = {1, -1};
    const double cube[9] = {3, 0, 0, 0, 3, 0, 0, 0, 3};
    const int grid[3] = {32, 32, 32};
    const ewaldine_atoms atoms = {.count = 2, .positions = {.data = positions}, .charges = {.data = charges}};
    ewaldine_parameters rival;
    ewaldine_parameters matched;

    CHECK(ewaldine_spme_parameters(3, 1, grid, 4, &rival) == EWALDINE_OK);
    CHECK(ewaldine_match_accuracy(&atoms, cube, &rival, nullptr, 0.01, &matched) == EWALDINE_OK);
    CHECK(matched.alpha == 3 && matched.window == EWALDINE_WINDOW_PROLATE && matched.grid[0] < 32);
}

/* Positions and forces as structures of arrays give the bits of the dense layout, within their buffers. */
static void test_structure_of_arrays(ewaldine_device device) {
    const double dense_positions[12] = {0.1, 0.2, 0.3, 1.0, 0.7, 1.9, 2.2, 1.4, 0.6, 0.5, 2.5, 1.2};
    const double charges[4] = {1, -1, 0.5, -0.5};
    const double cube[9] = {3, 0, 0, 0, 3, 0, 0, 0, 3};
    const int grid[3] = {16, 16, 16};
    double positions[12];
    double expected[12];
    double forces[24] = {};
    const ewaldine_atoms dense = {.count = 4, .positions = {.data = dense_positions}, .charges = {.data = charges}};
    ewaldine_atoms atoms = {
        .count = 4, .positions = {.data = positions, .component_stride = 4}, .charges = {.data = charges}};
    const ewaldine_request dense_request = {.forces = {.data = expected}};
    ewaldine_request request = {.forces = {.data = forces, .component_stride = 4}};
    const ewaldine_plan_options options = {.device = device};
    ewaldine_parameters parameters;
    ewaldine_plan* plan = nullptr;

    for (int k = 0; k < 12; ++k) positions[k % 3 * 4 + k / 3] = dense_positions[k];
    CHECK(ewaldine_spme_parameters(3, 1, grid, 4, &parameters) == EWALDINE_OK);
    if (ewaldine_plan_create(cube, &parameters, &options, &plan) == EWALDINE_NO_DEVICE && device.kind == EWALDINE_CUDA)
        return;
    CHECK(ewaldine_plan_set_stream(plan, nullptr) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &dense, &dense_request, nullptr) == EWALDINE_OK);
    CHECK(ewaldine_plan_compute(plan, &atoms, &request, nullptr) == EWALDINE_OK);
    for (int k = 0; k < 12; ++k)
        CHECK(expected[k] != 0 && forces[k % 3 * 4 + k / 3] == expected[k] && forces[12 + k] == 0);

    request.forces = (ewaldine_array){.data = forces, .stride = 1};
    CHECK_FAILS(ewaldine_plan_compute(plan, &atoms, &request, nullptr), EWALDINE_INVALID_INPUT,
                "forces overlaps itself");
    request.forces = (ewaldine_array){.data = forces, .component_stride = 3};
    CHECK_FAILS(ewaldine_plan_compute(plan, &atoms, &request, nullptr), EWALDINE_INVALID_INPUT,
                "forces overlaps itself");
    atoms.positions = (ewaldine_array){.data = positions, .stride = 1};
    CHECK_FAILS(ewaldine_plan_compute(plan, &atoms, nullptr, nullptr), EWALDINE_INVALID_INPUT, "positions overlaps");
    CHECK_FAILS(ewaldine_choose_parameters(&atoms, cube, nullptr, &parameters), EWALDINE_INVALID_INPUT,
                "positions overlaps");

    /* These counts are far past the ends of the arrays, which must not be read. */
    const ewaldine_exclusion pair = {0, 1, 0};
    const ewaldine_atoms states = {4, dense.positions, {}, &dense.charges, 65537};
    CHECK_FAILS(ewaldine_plan_set_exclusions(plan, &pair, 1000000001), EWALDINE_LIMIT_EXCEEDED, "exclusions are too");
    CHECK_FAILS(ewaldine_plan_compute(plan, &states, nullptr, nullptr), EWALDINE_LIMIT_EXCEEDED, "states are too many");
    ewaldine_plan_destroy(plan);
}

int main() {
    const ewaldine_device cpu = {EWALDINE_CPU, 0};
    const ewaldine_device gpu = {EWALDINE_CUDA, 0};
    CHECK(strlen(ewaldine_version()) >= 5);
    test_device(cpu);
    test_device(gpu);
    test_structure_of_arrays(cpu);
    test_structure_of_arrays(gpu);
    test_slab_with_states();
    test_dispersion();
    test_batch();
    test_matching();
    test_invalid_inputs();
    return failures == 0 ? 0 : 1;
}
