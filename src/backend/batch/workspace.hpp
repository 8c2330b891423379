// The arguments and workspace of one batch call, and the interface that a device implements.
#pragma once

#include <atomic>
#include <cstring>

#include "backend/batch/tables.hpp"
#include "core/access.hpp"
#include "core/packed_error.hpp"
#include "ewaldine/batch.hpp"
#include "math/fft.hpp"
#include "math/lattice.hpp"

namespace ewaldine::batch {

/// The validated arguments of one call. The arrays belong to the caller.
struct BatchArgs {
    Batch batch;
    BatchDirection direction;
    BatchOutputs outputs;
    bool differentiates;
    Precision precision;  ///< The precision of the pair term's first pass.
    double coulomb_constant;
    int atoms;
    int systems;
};

/// Evaluates batches on one device. It runs one call at a time.
class BatchBackend {
public:
    virtual ~BatchBackend() = default;
    /// Returns the bytes of device memory that `run` needs. Reads no array of `args` and allocates no workspace, so it
    /// may be called at any time, with only the counts and `differentiates` set.
    [[nodiscard]] virtual std::size_t workspace_bytes(const BatchTables& tables, const BatchArgs& args) const = 0;
    /// Runs all stages and writes `args.outputs`. Call it with validated arguments and at least one system.
    /// Uses `call.workspace`, which must hold `workspace_bytes`, or the back end's own memory if that is empty. The
    /// back end may retain `tables`; the caller's arrays and workspace must stay valid until the work completes. Throws
    /// on invalid input. If `call.wait` is false or a graph is being captured, a GPU back end only enqueues the work on
    /// `call.stream`, and invalid input sets all outputs to NaN.
    virtual void run(const std::shared_ptr<const BatchTables>& tables, const BatchArgs& args,
                     const BatchCall& call) = 0;
};

/// The atoms, or grid lines along z, in one task. A chunk never spans two systems.
inline constexpr int kChunkSize = 32;

/// The quantities whose count varies by system. The last three count FFT tiles along x, y and z.
enum Extent { kAtoms, kBins, kPoints, kAtomChunks, kLineChunks, kTiles, kTilesY, kTilesZ, kExtents };

EWALDINE_HD Extent get_tile_extent(int axis) { return static_cast<Extent>(kTiles + axis); }

struct Extents {
    std::array<int, kExtents> of;

    EWALDINE_HD Extents operator+(const Extents& other) const {
        Extents sum{};
        for (int k = 0; k < kExtents; ++k) sum.of[k] = of[k] + other.of[k];
        return sum;
    }
};

inline constexpr int kTilePoints = 2 * kMaxBatchAxis;
inline constexpr int kTileLines = 32;

EWALDINE_HD int get_lines_per_tile(int points) { return std::min(kTilePoints / points, +kTileLines); }

struct System {
    Lattice mesh;             ///< The basis of the grid.
    Lattice reduced_lattice;  ///< The basis of the bins.
    Matrix strain;            ///< The direction takes the cell to cell (1 + strain).
    double scale;             ///< Multiplies the lengths in BatchKernelParams.
    int atoms;
    Int3 grid;
    Int3 bins;
    Int3 factor_offsets;
    Int3 factor_stride;

    /// The number of modes along z in the spectrum of a real grid.
    [[nodiscard]] EWALDINE_HD int get_mode_count_z() const { return grid[2] / 2 + 1; }
    /// The number of complex lines along `axis` in the transform of `parts` real grids.
    [[nodiscard]] EWALDINE_HD int get_line_count(int axis, int parts) const {
        return axis == 2 ? ceil_div(grid[0] * grid[1] * parts, 2)
                         : (axis == 0 ? grid[1] : grid[0]) * parts * get_mode_count_z();
    }
};

/// Bit patterns of a system's maximum charge, charge tangent, and displacement (in grid spacings) plus strain.
using MaxMagnitudes = std::array<unsigned long long, 3>;

/// Normalises the charges and the direction to magnitude one. This keeps fixed-point sums in range, and lets the
/// charges and their tangents share a complex transform.
struct ScaleFactors {
    EWALDINE_HD explicit ScaleFactors(const MaxMagnitudes& max_magnitudes) {
        std::array<double, 3> magnitudes{};
        memcpy(&magnitudes, &max_magnitudes, sizeof magnitudes);
        charge = magnitudes[0];
        change = magnitudes[1] + charge * magnitudes[2];
        per_charge = charge == 0 ? 0 : 1 / charge;
        per_change = change == 0 ? 0 : 1 / change;
    }

    /// The factor that normalises displacements and strains.
    [[nodiscard]] EWALDINE_HD double get_motion_scale() const { return charge * per_change; }

    /// Undoes the normalisation of a result that is linear in the charges.
    template <class Number>
    [[nodiscard]] EWALDINE_HD auto restore(const Number& x) const {
        return maybe_dual<kIsDual<Number>>(charge * value_of(x), change * tangent_of(x));
    }

    double charge;
    double change;
    double per_charge;
    double per_change;
};

/// The pair term for a unit charge at an atom's position.
template <class Number>
struct PairTermSums {
    Number potential;
    std::array<Number, 3> field;
    Symmetric<Number> virial;
};

/// Sums over a system's atoms or modes.
template <class Wide>
struct Totals {
    Wide energy;
    Symmetric<Wide> virial;                      ///< For modes, in the basis of integer frequencies.
    std::array<std::array<Wide, 3>, 3> moments;  ///< The sum of r (x) F.

    EWALDINE_HD void operator+=(const Totals& other) {
        energy += other.energy;
        for (int c = 0; c < 6; ++c) virial[c] += other.virial[c];
        for (int c = 0; c < 9; ++c) moments[c / 3][c % 3] += other.moments[c / 3][c % 3];
    }
};

/// Returns the previous value.
template <class Integer>
EWALDINE_HD Integer atomic_add(Integer& sum, Integer value) {
#ifdef __CUDA_ARCH__
    return atomicAdd(&sum, value);
#else
    return std::atomic_ref(sum).fetch_add(value, std::memory_order_relaxed);
#endif
}

EWALDINE_HD void atomic_max(unsigned long long& maximum, unsigned long long value) {
#ifdef __CUDA_ARCH__
    if (value > __ldcg(&maximum)) atomicMax(&maximum, value);
#else
    const std::atomic_ref shared(maximum);
    for (auto current = shared.load(std::memory_order_relaxed);
         value > current && !shared.compare_exchange_weak(current, value);) {
    }
#endif
}

/// An upper bound on the padded grid points of all systems.
inline double get_point_bound(const BatchKernelParams& params, const BatchArgs& args) {
    return params.points_per_atom * args.atoms + (params.points_per_system + 1) * args.systems;
}

/// The arena layout of one call; it owns no memory. With null `memory`, the constructor only computes `bytes`.
/// All sizes are upper bounds that need no device readback. Pairs of arrays hold values and tangents. Only the pair
/// term uses the plan's precision: the mesh potential has no prior bound, so it may be too large to resolve in a float.
template <bool kDifferentiates>
struct BatchWorkspace {
    static constexpr bool kDual = kDifferentiates;
    using Wide = MaybeDual<kDual, double>;
    static constexpr int kParts = kDual ? 2 : 1;

    BatchWorkspace(const BatchArgs& call_args, const BatchTables& tables, const double* values, std::byte* memory,
                   bool fixed_point)
        : args(call_args),
          params(tables.params),
          table(values),
          pair_terms(tables.pairs.terms),
          double_polynomial(tables.pairs.potential) {
        std::ranges::copy(double_polynomial, single_polynomial.begin());
        const auto allocate = [&]<class T>(T*& array, std::size_t count) {
            array = memory != nullptr ? reinterpret_cast<T*>(memory + bytes) : nullptr;
            bytes += round_up<std::size_t>(count * sizeof(T), 256);
        };
        const std::size_t atoms = args.atoms;
        const std::size_t count = args.systems;
        const auto points = static_cast<std::size_t>(get_point_bound(params, args));
        allocate(inverted_error, 1);
        allocate(atom_counts, count);
        allocate(max_magnitudes, count);
        allocate(square_charge_sums, count);
        allocate(bin_starts, atoms + 1);
        for (int k = 0; k < kParts && fixed_point; ++k) allocate(sums[k], points);
        zeroed_bytes = bytes;

        allocate(systems, count);
        allocate(starts, count + 1);
        for (int** array : {&bins, &bin_offsets, &unordered_atoms, &atom_indices}) allocate(*array, atoms);
        // Vector loads read past the last atom.
        for (double*& array : coordinates) allocate(array, atoms + kMaxOrder);
        for (int c = 0; c < 3 && kDual; ++c) allocate(displacements[c], atoms + kMaxOrder);
        for (int k = 0; k < kParts; ++k) allocate(charges[k], atoms + kMaxOrder);
        for (int k = 0; k < kParts; ++k) allocate(grids[k], points);
        allocate(spectra, points / 2 * kParts);
        allocate(pair_sums, atoms);
        allocate(field_magnitudes, atoms);
        allocate(atom_totals, atom_chunk_bound = atoms / kChunkSize + count);
        allocate(line_totals, line_chunk_bound = points / params.width / kChunkSize + count);
    }

    template <class Real>
    [[nodiscard]] EWALDINE_HD const std::array<Real, kMaxPairTerms>& get_pair_polynomial() const {
        if constexpr (std::is_same_v<Real, float>) {
            return single_polynomial;
        } else {
            return double_polynomial;
        }
    }

    EWALDINE_HD void report_error(PackedError packed_error) const {
        if (packed_error != kNoError) atomic_max(*inverted_error, ~packed_error);
    }
    [[nodiscard]] EWALDINE_HD PackedError get_error() const { return ~*inverted_error; }
    /// Whether validation failed before the sort. The later stages are then skipped.
    [[nodiscard]] EWALDINE_HD bool has_input_error() const { return get_error() < pack_error(ErrorKind::Coincidence); }

    [[nodiscard]] EWALDINE_HD int get_start(int system, Extent extent) const { return starts[system].of[extent]; }
    [[nodiscard]] EWALDINE_HD int get_total(Extent extent) const { return get_start(args.systems, extent); }

    /// Returns the system that contains `task`, an index into `extent` over all systems.
    [[nodiscard]] EWALDINE_HD int find_system(Extent extent, int task) const {
        int low = 0;
        for (int high = args.systems; high - low > 1;) {
            const int middle = (low + high) / 2;
            (get_start(middle, extent) <= task ? low : high) = middle;
        }
        return low;
    }

    /// Returns the [begin, end) of a chunk's atoms or lines, as indices within their system.
    [[nodiscard]] EWALDINE_HD std::array<int, 2> get_chunk_range(Extent chunks, int system, int chunk) const {
        const System& info = systems[system];
        const int first = (chunk - get_start(system, chunks)) * kChunkSize;
        return {first, std::min(first + kChunkSize, chunks == kAtomChunks ? info.atoms : info.grid[0] * info.grid[1])};
    }

    /// The layout is [x][y][part][z].
    [[nodiscard]] EWALDINE_HD Complex<double>* get_spectrum(int system) const {
        return spectra + get_start(system, kPoints) / 2 * kParts;
    }

    [[nodiscard]] EWALDINE_HD Wide get_charge(int sorted_index) const {
        return maybe_dual<kDual>(charges[0][sorted_index], charges[kParts - 1][sorted_index]);
    }
    [[nodiscard]] EWALDINE_HD Vector get_position(int sorted_index) const {
        return {coordinates[0][sorted_index], coordinates[1][sorted_index], coordinates[2][sorted_index]};
    }

    BatchArgs args;
    BatchKernelParams params;
    const double* table;
    int pair_terms;
    std::array<double, kMaxPairTerms> double_polynomial;
    std::array<float, kMaxPairTerms> single_polynomial;
    std::size_t bytes = 0;
    std::size_t zeroed_bytes = 0;  ///< The prefix of the arena that each call must zero.
    std::size_t atom_chunk_bound = 0;
    std::size_t line_chunk_bound = 0;

    PackedError* inverted_error;  ///< Complemented, so that zero is kNoError and atomic_max keeps the minimum.
    int* atom_counts;             ///< By system.
    MaxMagnitudes* max_magnitudes;
    unsigned long long* square_charge_sums;  ///< By system, in fixed point. Filled by the single-precision pair pass.
    int* bin_starts;
    std::array<long long*, 2> sums{};  ///< The spread charges in fixed point, where threads share a grid.

    System* systems;
    Extents* starts;       ///< The exclusive prefix sum of the systems' extents.
    int* bins;             ///< By atom index.
    int* bin_offsets;      ///< By atom index: the offset within the bin, in `unordered_atoms`.
    int* unordered_atoms;  ///< Atom indices grouped by bin, in arbitrary order within each.
    // Indexed by sorted index: ordered by system, bin and atom index.
    int* atom_indices;
    std::array<double*, 3> coordinates{};    ///< Wrapped, in units of the reach.
    std::array<double*, 3> displacements{};  ///< Excluding the affine displacement of the strain.
    std::array<double*, 2> charges{};
    PairTermSums<Wide>* pair_sums;
    float* field_magnitudes;  ///< The magnitude of the terms that the single-precision pair pass summed.

    std::array<double*, 2> grids{};
    Complex<double>* spectra;
    Totals<Wide>* atom_totals;
    Totals<Wide>* line_totals;
};

/// Calls `function` with a null pointer to the BatchWorkspace type for `args`.
template <class Function>
auto with_workspace_type(const BatchArgs& args, const Function& function) {
    return args.differentiates ? function(static_cast<BatchWorkspace<true>*>(nullptr))
                               : function(static_cast<BatchWorkspace<false>*>(nullptr));
}

EWALDINE_HD std::int64_t load_index(const Indices& indices, int atom) {
    const std::ptrdiff_t offset = atom * indices.stride;
    return indices.bytes == 4 ? static_cast<const std::int32_t*>(indices.data)[offset]
                              : static_cast<const std::int64_t*>(indices.data)[offset];
}

EWALDINE_HD Matrix load_matrix(const ConstView& view, int index) {
    Matrix matrix{};
    for (int c = 0; c < 9 && view.data != nullptr; ++c) matrix[c / 3][c % 3] = load(view, index, c);
    return matrix;
}

/// A lattice's reciprocal vectors, with their tangents under `motion` times `strain`.
template <bool kDual>
EWALDINE_HD auto get_strained_reciprocal(const Lattice& lattice, const Matrix& strain, double motion = 1) {
    std::array<std::array<MaybeDual<kDual, double>, 3>, 3> vectors{};
    EWALDINE_UNROLL
    for (int c = 0; c < 9; ++c) {
        const Vector& vector = lattice.reciprocal[c / 3];
        vectors[c / 3][c % 3] = maybe_dual<kDual>(vector[c % 3], -motion * dot(strain[c % 3], vector));
    }
    return vectors;
}

}  // namespace ewaldine::batch
