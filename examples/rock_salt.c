/* The Madelung constant of rock salt, from its primitive cell. */
#include <ewaldine/ewaldine.h>
#include <stdio.h>

int main() {
    const double cell[9] = {0, 1, 1, 1, 0, 1, 1, 1, 0};
    const double positions[6] = {0, 0, 0, 1, 0, 0};
    const double charges[2] = {1, -1};
    double forces[6];
    const ewaldine_atoms atoms = {.count = 2, .positions = {.data = positions}, .charges = {.data = charges}};
    const ewaldine_choose_options choice = {.tolerance = 1e-10};
    const ewaldine_plan_options options = {.coulomb_constant = 1};
    const ewaldine_request request = {.forces = {.data = forces}, .virial = 1};
    ewaldine_parameters parameters;
    ewaldine_result result;
    ewaldine_plan* plan = nullptr;

    const int failed = ewaldine_choose_parameters(&atoms, cell, &choice, &parameters) ||
                       ewaldine_plan_create(cell, &parameters, &options, &plan) ||
                       ewaldine_plan_compute(plan, &atoms, &request, &result);
    if (failed) {
        fprintf(stderr, "%s\n", ewaldine_last_error());
    } else {
        printf("Madelung constant %.9f\n", -result.energy);
    }
    ewaldine_plan_destroy(plan);
    return failed;
}
