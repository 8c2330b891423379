// Molten salt at constant energy, with every step on the GPU in one CUDA graph. It compares the drift of the energy
// under the parameters that Ewaldine chooses, tuned ones and classic PME, all at about the same force error.
//
// Usage: molecular_dynamics [STEPS]
#include <cuda_runtime.h>
#include <thrust/device_vector.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ewaldine/ewaldine.hpp>
#include <numbers>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int kSide = 12;
constexpr int kAtomCount = kSide * kSide * kSide;
constexpr float kEdge = 0.34F * kSide;      // nm
constexpr float kMass = 30;                 // u
constexpr float kTimeStep = 0.002F;         // ps
constexpr float kThermalEnergy = 12.5F;     // kJ/mol, at 1500 K
constexpr float kRepulsionLength = 0.028F;  // nm
constexpr int kStepsPerGraph = 100;
constexpr int kThreads = 64;

void check_status(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// The state is in double precision, so that rounding adds no drift of its own.
struct Ion {
    double position[3];
    double charge;
    double velocity[3];
    double force[3];
    double local_energy;  // Kinetic, and half of its repulsions.
};

__global__ void kick_and_drift(Ion* ions) {
    Ion& ion = ions[blockIdx.x * blockDim.x + threadIdx.x];
    for (int c = 0; c < 3; ++c) {
        ion.velocity[c] += 0.5 * kTimeStep / kMass * ion.force[c];
        ion.position[c] += kTimeStep * ion.velocity[c];
    }
}

/// Adds an exponential repulsion to the Coulomb forces, and ends the step. One warp processes one ion.
__global__ void repel_and_kick(Ion* ions) {
    const int ion_index = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    float sums[4] = {};
    for (int other = threadIdx.x % 32; other < kAtomCount; other += 32) {
        float r[3];
        for (int c = 0; c < 3; ++c) {
            const double separation = ions[ion_index].position[c] - ions[other].position[c];
            r[c] = static_cast<float>(separation - kEdge * rint(separation * (1.0 / kEdge)));
        }
        const float distance = norm3df(r[0], r[1], r[2]);
        if (other == ion_index || distance > 1) continue;  // There it is under 1e-8 kJ/mol.
        const float energy = 25 * expf((0.276F - distance) / kRepulsionLength);
        const float force_over_distance = energy / (kRepulsionLength * distance);
        for (int c = 0; c < 3; ++c) sums[c] += force_over_distance * r[c];
        sums[3] += energy / 2;
    }
    for (float& sum : sums) {
        for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
    }
    if (threadIdx.x % 32 != 0) return;
    Ion& ion = ions[ion_index];
    ion.local_energy = sums[3];
    for (int c = 0; c < 3; ++c) {
        ion.force[c] += sums[c];
        ion.velocity[c] += 0.5 * kTimeStep / kMass * ion.force[c];
        ion.local_energy += 0.5 * kMass * ion.velocity[c] * ion.velocity[c];
    }
}

constexpr std::ptrdiff_t kStride = sizeof(Ion) / sizeof(double);

ewaldine::Atoms view_atoms(Ion* ions, ewaldine::Device device) {
    return {ewaldine::vectors(ions->position, kAtomCount, kStride, device),
            ewaldine::scalars(&ions->charge, kAtomCount, kStride, device)};
}

constexpr ewaldine::PlanOptions kOnGpu{.device = ewaldine::Device::cuda(), .precision = ewaldine::Precision::Single};

/// Advances the ions, and returns the total energy after every kStepsPerGraph steps.
std::vector<double> simulate(std::vector<Ion>& ions, const ewaldine::Parameters& parameters, int steps) {
    cudaStream_t stream = nullptr;
    check_status(cudaStreamCreate(&stream));
    ewaldine::PlanOptions options = kOnGpu;
    options.stream = stream;
    ewaldine::Plan plan(ewaldine::Cell::cube(kEdge), parameters, options);
    thrust::device_vector<Ion> state(ions.begin(), ions.end());
    thrust::device_vector<ewaldine::Result> result(1);
    Ion* device_ions = state.data().get();

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    check_status(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int step = 1; step <= kStepsPerGraph; ++step) {
        const bool last = step == kStepsPerGraph;
        kick_and_drift<<<kAtomCount / kThreads, kThreads, 0, stream>>>(device_ions);
        plan.compute(view_atoms(device_ions, options.device),
                     {.forces = ewaldine::vectors(device_ions->force, kAtomCount, kStride, options.device),
                      .energy = last,
                      .device_result = last ? result.data().get() : nullptr});
        repel_and_kick<<<32 * kAtomCount / kThreads, kThreads, 0, stream>>>(device_ions);
    }
    check_status(cudaStreamEndCapture(stream, &graph));
    check_status(cudaGraphInstantiate(&replay, graph));

    std::vector<double> energies;
    for (int completed_steps = 0; completed_steps < steps; completed_steps += kStepsPerGraph) {
        check_status(cudaGraphLaunch(replay, stream));
        plan.wait();  // Throws if the device reported an input error.
        thrust::copy(state.begin(), state.end(), ions.begin());
        energies.push_back(ewaldine::Result(result[0]).energy);
        for (const Ion& ion : ions) energies.back() += ion.local_energy;
    }
    check_status(cudaGraphExecDestroy(replay));
    check_status(cudaGraphDestroy(graph));
    check_status(cudaStreamDestroy(stream));
    return energies;
}

/// Rock salt with enough kinetic energy to melt.
std::vector<Ion> make_hot_crystal() {
    std::mt19937 random(1);
    std::normal_distribution<double> speed(0, std::sqrt(3 * kThermalEnergy / kMass));
    std::vector<Ion> ions(kAtomCount);
    for (int i = 0; i < kAtomCount; ++i) {
        const int site[3] = {i % kSide, i / kSide % kSide, i / kSide / kSide};
        ions[i].charge = (site[0] + site[1] + site[2]) % 2 == 0 ? 1 : -1;
        for (int c = 0; c < 3; ++c) {
            ions[i].position[c] = site[c] * kEdge / kSide;
            ions[i].velocity[c] = speed(random);
        }
    }
    return ions;
}

/// The drift in kJ/mol for each atom and nanosecond, and its standard error, from the means of ten blocks.
std::pair<double, double> compute_drift(const std::vector<double>& energies) {
    constexpr int kBlocks = 10;
    const std::size_t length = energies.size() / kBlocks;
    const double rate_divisor = static_cast<double>(length * length) * 1e-3 * kTimeStep * kStepsPerGraph * kAtomCount;
    double sum = 0;
    double squares = 0;
    for (int block = 1; block < kBlocks; ++block) {
        double rate = 0;
        for (std::size_t k = block * length; k < (block + 1) * length; ++k)
            rate += (energies[k] - energies[k - length]) / rate_divisor;
        sum += rate;
        squares += rate * rate;
    }
    const double mean = sum / (kBlocks - 1);
    return {mean, std::sqrt((squares / (kBlocks - 1) - mean * mean) / (kBlocks - 2))};
}

ewaldine::Parameters choose_for_tolerance(std::vector<Ion>& ions, double tolerance) {
    return ewaldine::choose_parameters(
        view_atoms(ions.data(), {}), ewaldine::Cell::cube(kEdge),
        {.tolerance = tolerance, .cutoff = 1.0, .device = kOnGpu.device, .precision = kOnGpu.precision});
}

void compare_parameters(std::vector<Ion> melt, double tolerance, int steps) {
    const ewaldine::Atoms atoms = view_atoms(melt.data(), {});
    const auto error = [&](const ewaldine::Parameters& parameters) {
        return ewaldine::Plan(ewaldine::Cell::cube(kEdge), parameters, kOnGpu).estimate_error(atoms).force;
    };
    const ewaldine::Parameters chosen = choose_for_tolerance(melt, tolerance);
    const double target = error(chosen);
    // Classic PME splits that error evenly between its cutoff and its grid.
    ewaldine::Parameters classic =
        ewaldine::Parameters::spme({.alpha = 2.5, .cutoff = 1.0, .grid = {160, 160, 160}, .order = 6});
    while (error(classic) > target / std::numbers::sqrt2) classic.split.alpha += 0.02;
    classic.window.order = 4;
    while (error(classic) < target) classic.grid.fill(classic.grid[0] - 2);
    classic.grid.fill(classic.grid[0] + 2);
    const ewaldine::Parameters tuned =
        ewaldine::tune(atoms, ewaldine::Cell::cube(kEdge), kOnGpu,
                       {.tolerance = std::fmax(1.1 * target, 1e-5), .cutoff = 1.0, .strain = 0, .seconds = 1});

    for (const auto& [name, parameters] : {std::pair{"chosen", chosen}, {"classic", classic}, {"tuned", tuned}}) {
        std::vector<Ion> ions = melt;
        const auto [rate, uncertainty] = compute_drift(simulate(ions, parameters, steps));
        std::printf("%-8s force error %.1e, drift %+.1e +- %.1e kJ/mol/ns for each atom: %s\n", name, error(parameters),
                    rate, uncertainty, ewaldine::to_string(parameters).c_str());
        std::fflush(stdout);
    }
}

}  // namespace

int main(int argc, char** argv) try {
    if (ewaldine::devices().size() == 1) {
        std::puts("skipped: no GPU");
        return 0;
    }
    const int steps = std::max(argc > 1 ? std::stoi(argv[1]) : 0, 1000);
    std::vector<Ion> melt = make_hot_crystal();
    simulate(melt, choose_for_tolerance(melt, ewaldine::kDefaultTolerance), 5000);
    for (const double tolerance : {ewaldine::kDefaultTolerance, 1e-3}) compare_parameters(melt, tolerance, steps);
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
