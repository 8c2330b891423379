// Conversions between the C and C++ structs.
#pragma once

#include <vector>

#include "core/fail.hpp"
#include "ewaldine/ewaldine.h"
#include "ewaldine/ewaldine.hpp"

namespace ewaldine::c_api {

/// Returns `*pointer`. Throws InvalidInput, naming the parameter `name`, if it is null.
template <class T>
T& require_non_null(T* pointer, const char* name) {
    require(pointer != nullptr, name, " is null");
    return *pointer;
}

/// Returns `*pointer`, or a zero-initialised struct if it is null.
template <class T>
T get_or_default(const T* pointer) {
    return pointer != nullptr ? *pointer : T{};
}

/// Owns the converted arrays that options point into.
struct OptionStorage {
    std::vector<Exclusion> exclusions;
    std::vector<ListedPair> listed_pairs;
};

Cell to_cell(const double* cell, ewaldine_open_axis open_axis);
Cell to_cell(const double* cell, const Parameters& parameters);
/// The result points into `states`, which must outlive it.
Atoms from_c(const ewaldine_atoms* atoms, std::vector<ConstView>& states);
Parameters from_c(const ewaldine_parameters* parameters);
TuneOptions from_c(const ewaldine_tune_options& options);
/// The results of these three point into `storage`, which must outlive them.
ChooseOptions from_c(const ewaldine_choose_options& options, OptionStorage& storage);
PlanOptions from_c(const ewaldine_plan_options& options, OptionStorage& storage);
std::optional<LennardJones> from_c(const ewaldine_lennard_jones* lennard_jones, OptionStorage& storage);
Device from_c(const ewaldine_device& device);
View to_view(const ewaldine_array& array, std::size_t count, int components);
Precision from_c(ewaldine_precision precision);
GridKind from_c(ewaldine_grid_kind kind);
GridView from_c(const ewaldine_grid* grid);
Request from_c(const ewaldine_request& request, std::size_t atoms, std::size_t states = 0);
std::vector<Exclusion> from_c(const ewaldine_exclusion* exclusions, std::size_t count);

ewaldine_parameters to_c(const Parameters& parameters);
ewaldine_result to_c(const Result& result);
ewaldine_grid to_c(const GridView& grid);
ewaldine_status to_c(ErrorCode code);

}  // namespace ewaldine::c_api
