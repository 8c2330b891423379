// Selects parameters for a tolerance, using the error and cost models.
#pragma once

#include "ewaldine/parameters.hpp"
#include "parameters/error_model.hpp"
#include "parameters/system_statistics.hpp"

namespace ewaldine {

/// The prolate window's shape that is most often the best.
inline constexpr double kDefaultWindowShape = 1.45;

/// Throws if the options contradict each other, or if the precision cannot reach the tolerance.
void validate(const ChooseOptions& options);

/// Throws unless `strain` is from 0 to kMaxStrain.
void require_strain(double strain);
/// Throws if `threads` is negative.
void require_threads(int threads);
/// Throws LimitExceeded if `tolerance` is below the minimum for `precision`.
void require_reachable(double tolerance, Precision precision);

/// Returns the error model's inputs for `cutoff`.
ChargeStatistics get_charge_statistics(const SystemStatistics& statistics, double cutoff);

/// Returns a Promise with margin = 1. `cell` must be periodic along all three axes.
Promise make_promise(const SystemStatistics& statistics, const Cell& cell, double cutoff, double tolerance);

/// Returns the margin for these statistics. It is only an initial value if is_margin_sufficient is false.
double get_margin(const SystemStatistics& statistics);
/// Whether that margin covers all effects that the error model omits, so that no measurement is needed.
bool is_margin_sufficient(const SystemStatistics& statistics);

/// The cheapest parameters whose modelled error for `statistics` is at most options.tolerance / margin.
Parameters choose(const SystemStatistics& statistics, const Cell& cell, const ChooseOptions& options, double margin);

/// Returns parameters that meet the promise in `cell`, with the same split. Those without a promise are unchanged.
Parameters adapt(const Parameters& parameters, const Cell& cell, DeviceKind device, Precision precision);

/// Returns the integer matrix that maps the cell's vectors to the grid's basis. `parameters` must be adapted.
Matrix get_grid_transform(const Parameters& parameters);
/// Returns the grid's basis in `cell`, including a slab's padding.
Lattice grid_lattice(const Parameters& parameters, const Cell& cell);

}  // namespace ewaldine
