// Measuring time and error on the caller's own system and device.
#pragma once

#include "ewaldine/plan.hpp"

namespace ewaldine {

struct TuneOptions {
    double tolerance = kDefaultTolerance;
    std::optional<double> cutoff = {};    ///< Holds the cutoff fixed.
    std::optional<double> alpha = {};     ///< Keeps an engine's erfc split.
    std::optional<SplitKind> split = {};  ///< Without this or alpha, the split is prolate.
    /// The tolerance also holds when a barostat changes lengths by this fraction, from 0 to 0.03.
    double strain = 0.01;
    int smoothness = 1;  ///< Of the window: 1 makes the energy continuous, 2 forces, 3 second derivatives.
    double seconds = 5;  ///< After this long the search settles for the best that it has found.
    Interaction interaction = Interaction::Coulomb;
    std::optional<double> thickness = {};  ///< Of a slab. By default it is a little more than the atoms need now.
};

/// The fastest parameters whose measured error on these atoms is within the tolerance, for a plan with these options.
/// Neutral molecules hide much of the error, so this is often far cheaper than choose_parameters.
EWALDINE_API Parameters tune(const Atoms& atoms, const Cell& cell, const PlanOptions& plan_options = {},
                             const TuneOptions& options = {});

/// The cheapest grid and window that stand in for an engine's own: the same erfc split, and no larger an error in the
/// mesh's forces, even after lengths have changed by the fraction `strain`. Both sets of parameters are explicit.
/// An error model chooses from the cell and the atom count alone, so equal systems get equal parameters. A measurement
/// on these atoms then checks the choice, and refines it where they are far from random.
EWALDINE_API Parameters match_accuracy(const Atoms& atoms, const Cell& cell, const Parameters& rival,
                                       const PlanOptions& plan_options = {}, double strain = 0.03);

struct TimingOptions {
    Terms terms = Terms::All;
    bool energy_and_virial = false;  ///< Forces are always computed.
    bool new_cell = false;           ///< Changes the cell slightly on every step.
    /// How far atoms move in a step, in a random walk. Three consecutive atoms move together, as water's do.
    /// A length near the cell's makes each step's positions unrelated to the last.
    double step_length = 0.005;
    double seconds = 0.1;  ///< About how long to run.
    int sorts = 0;         ///< Runs on, for up to 50,000 steps, until the atoms have been sorted anew this often.
    bool graph = true;     ///< CUDA only: replays a captured graph, instead of launching each kernel from the host.
};

struct Timing {
    double seconds = 0;  ///< The mean for one step.
    int steps = 0;
    Statistics statistics;  ///< Its sorts are those within the timed steps.
};

/// Times a simulation's step: all that lies between positions and forces in the device's memory, sorting and launch
/// gaps included. Charge states get equal weights.
EWALDINE_API Timing time_step(const Atoms& atoms, const Cell& cell, const Parameters& parameters,
                              const PlanOptions& plan_options = {}, const TimingOptions& options = {});

}  // namespace ewaldine
