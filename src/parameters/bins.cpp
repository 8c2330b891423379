#include "parameters/bins.hpp"

#include <atomic>
#include <cstdint>
#include <numeric>
#include <utility>

#include "core/access.hpp"
#include "core/counting_sort.hpp"
#include "math/bin_runs.hpp"

namespace ewaldine {

namespace {

constexpr int kChunkSize = 4096;

/// Calls task(first, end) in parallel for each chunk of [0, count).
template <class Task>
void for_each_chunk(const ParallelFor& parallel_for, int count, const Task& task) {
    parallel_for(ceil_div(count, kChunkSize),
                 [&](int chunk) { task(chunk * kChunkSize, std::min(count, (chunk + 1) * kChunkSize)); });
}

/// Without SSE4, std::floor branches.
std::int64_t round_down(double x) {
    const auto truncated = static_cast<std::int64_t>(x);
    return truncated - (x < static_cast<double>(truncated) ? 1 : 0);
}

/// Consecutive bins in one image of the cell.
struct Run {
    int first;
    int end;
    Vector origin;  ///< The central atom's position minus the image's lattice shift.
    bool shifted;
};

}  // namespace

Bins::Bins(const Atoms& atoms, const Lattice& lattice, double radius, double rms_charge, ParallelFor parallel_for)
    : lattice_(Matrix{scaled(lattice.vectors[0], 1 / radius), scaled(lattice.vectors[1], 1 / radius),
                      scaled(lattice.vectors[2], 1 / radius)}),
      parallel_for_(std::move(parallel_for)) {
    for (int a = 0; a < 3; ++a) bins_[a] = static_cast<int>(std::max(1.0, 2 * lattice_.height(a)));
    const auto get_wrapped_fraction = [&](int atom) {
        Vector s = lattice.fractional(load_vector(atoms.positions, atom));
        for (double& fraction : s) fraction -= static_cast<double>(round_down(fraction));
        return s;
    };
    // Holds each atom's bin, and after the sort its sorted index. Uncharged atoms use an extra, last bin.
    std::vector<int> sorted_indices(atoms.charges.count);
    const int count = static_cast<int>(sorted_indices.size());
    for_each_chunk(parallel_for_, count, [&](int first, int end) {
        for (int i = first; i < end; ++i) {
            const Vector s = get_wrapped_fraction(i);
            int bin = 0;
            for (int a = 0; a < 3; ++a)
                bin = bin * bins_[a] + std::min(static_cast<int>(s[a] * bins_[a]), bins_[a] - 1);
            sorted_indices[i] = load(atoms.charges, i) != 0 ? bin : bin_count();
        }
    });
    starts_.resize(bin_count() + 2);
    counting_sort(starts_.data(), bin_count() + 1, 0, [&](const auto& visit) {
        for (int& entry : sorted_indices) visit(entry, [&entry](int sorted_index) { entry = sorted_index; });
    });
    starts_.resize(bin_count() + 1);

    const int charged = starts_.back();
    charges_ = std::make_unique_for_overwrite<Charge[]>(charged);  // NOLINT(modernize-avoid-c-arrays)
    for_each_chunk(parallel_for_, count, [&](int first, int end) {
        constexpr int kPrefetchDistance = 16;
        for (int i = first; i < end; ++i) {
            __builtin_prefetch(
                charges_.get() + std::min(sorted_indices[std::min(i + kPrefetchDistance, end - 1)], charged), 1);
            if (sorted_indices[i] >= charged) continue;
            charges_[sorted_indices[i]] = {lattice_.cartesian(get_wrapped_fraction(i)),
                                           static_cast<float>(load(atoms.charges, i) / rms_charge), i};
        }
    });

    moments_.resize(bin_count());
    for_each_chunk(parallel_for_, bin_count(), [&](int first, int end) {
        for (int bin = first; bin < end; ++bin) {
            Moments sums{};
            for (int i = starts_[bin]; i < starts_[bin + 1]; ++i) {
                sums.charge += charges_[i].charge;
                sums.square_charge += square<double>(charges_[i].charge);
            }
            moments_[bin] = sums;
        }
    });
}

Vector Bins::get_reach_in_bins(double distance) const {
    Vector reach{};
    for (int a = 0; a < 3; ++a) reach[a] = distance / lattice_.height(a) * bins_[a];
    return reach;
}

template <class Visit>
void Bins::for_each_run(const Vector& position, const Vector& reach, const Visit& visit) const {
    const Vector s = lattice_.fractional(position);
    Int3 first{};
    Int3 count{};
    Int3 first_image{};
    for (int a = 0; a < 3; ++a) {
        const auto low = static_cast<int>(round_down(s[a] * bins_[a] - reach[a]));
        first_image[a] = low >= 0 && low < bins_[a] ? 0 : floor_div(low, bins_[a]);
        first[a] = low - first_image[a] * bins_[a];
        count[a] = static_cast<int>(round_down(s[a] * bins_[a] + reach[a])) - low + 1;
    }
    const auto advance = [](Int3& image, int axis) { ++image[axis]; };
    const auto visit_run = [&](int begin_bin, int end_bin, const Int3& image) EWALDINE_INLINE_LAMBDA {
        Run run{begin_bin, end_bin, position, false};
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a) {
            if (image[a] == 0) continue;
            run.origin = minus(run.origin, scaled(lattice_.vectors[a], image[a]));
            run.shifted = true;
        }
        visit(run);
    };
    for_each_bin_run(bins_, first, count, first_image, advance, visit_run);
}

void Bins::find_neighbours(int centre, std::vector<Neighbour>& found) const {
    std::size_t count = 0;
    for_each_run(charges_[centre].position, get_reach_in_bins(1), [&](const Run& run) {
        const int first = starts_[run.first];
        const int end = starts_[run.end];
        if (found.size() < count + (end - first)) found.resize(2 * (count + (end - first)));
        // Branchless compaction: store every candidate, and advance only past those that qualify.
        const int self_index = run.shifted ? -1 : centre;
        for (int j = first; j < end; ++j) {
            const Vector r = minus(charges_[j].position, run.origin);
            found[count] = {j, dot(r, r)};
            count += static_cast<std::size_t>(dot(r, r) < 1) & static_cast<std::size_t>(j != self_index);
        }
    });
    found.resize(count);
}

std::optional<double> Bins::sum_square_close_forces(double distance, double max_pairs,
                                                    const std::function<double(int, int, double)>& force) {
    constexpr Vector kOblique{0.48, 0.6, 0.64};  // Unlikely to be normal to a plane of atoms.
    constexpr int kDenseBinSize = 32;
    const auto get_projection = [&](const Charge& atom) { return dot(atom.position, kOblique); };
    const auto is_dense = [&](int bin) { return starts_[bin + 1] - starts_[bin] > kDenseBinSize; };
    Charge* const begin = charges_.get();
    for_each_chunk(parallel_for_, bin_count(), [&](int first, int end) {
        for (int bin = first; bin < end; ++bin) {
            if (is_dense(bin)) std::ranges::sort(begin + starts_[bin], begin + starts_[bin + 1], {}, get_projection);
        }
    });
    const auto add_bin = [&](int i, int bin, const Vector& origin, std::int64_t& count, double& sum) {
        const Charge* const end = begin + starts_[bin + 1];
        const Charge* other = begin + std::clamp(i + 1, starts_[bin], starts_[bin + 1]);
        const bool sorted = is_dense(bin);
        if (sorted) other = std::ranges::lower_bound(other, end, dot(origin, kOblique) - distance, {}, get_projection);
        for (; other != end; ++other) {
            const Vector r = minus(other->position, origin);
            if (sorted && dot(r, kOblique) > distance) break;
            if (dot(r, r) > square(distance)) continue;
            ++count;
            // Charges at one point are either excluded or an error.
            if (dot(r, r) > 0)
                sum += 2 * square(force(charges_[i].atom, other->atom, dot(r, r)) * charges_[i].charge * other->charge);
        }
    };
    const Vector reach = get_reach_in_bins(distance);
    const auto limit = static_cast<std::int64_t>(max_pairs);
    std::atomic<std::int64_t> pairs = 0;
    std::vector<double> sums(ceil_div(starts_.back(), kChunkSize));
    for_each_chunk(parallel_for_, starts_.back(), [&](int first, int end) {
        const std::int64_t remaining_pairs = limit - pairs;
        std::int64_t count = 0;
        double sum = 0;
        for (int i = first; i < end && count <= remaining_pairs; ++i) {
            for_each_run(charges_[i].position, reach, [&](const Run& run) {
                for (int bin = run.first; bin < run.end; ++bin) add_bin(i, bin, run.origin, count, sum);
            });
        }
        sums[first / kChunkSize] = sum;
        pairs += count;
    });
    if (pairs > limit) return std::nullopt;
    return std::accumulate(sums.begin(), sums.end(), 0.0);
}

double Bins::get_planar_potential() const {
    std::array<std::vector<double>, kDirections> profiles;
    for (int direction = 0; direction < kDirections; ++direction) {
        const Vector n = get_neighbour_direction(direction);
        const double slabs = std::max({n[0] * n[0] * bins_[0], n[1] * n[1] * bins_[1], n[2] * n[2] * bins_[2]});
        profiles[direction].resize(static_cast<std::size_t>(slabs));
    }
    parallel_for_(kDirections, [&](int direction) {
        std::vector<double>& profile = profiles[direction];
        const auto slabs = static_cast<unsigned>(profile.size());
        Vector step = scaled(get_neighbour_direction(direction), slabs);
        for (int a = 0; a < 3; ++a) step[a] /= bins_[a];
        const Moments* bin = moments_.data();
        for (int x = 0; x < bins_[0]; ++x) {
            for (int y = 0; y < bins_[1]; ++y) {
                for (int z = 0; z < bins_[2]; ++z)
                    profile[static_cast<unsigned>(dot(step, {x + 0.5, y + 0.5, z + 0.5}) + 2.0 * slabs + 1e-6) %
                            slabs] += bin++->charge;
            }
        }
    });
    double sum = 0;
    for (int direction = 0; direction < kDirections; ++direction) {
        std::vector<double>& profile = profiles[direction];
        const auto slabs = static_cast<double>(profile.size());
        // Summing twice solves Poisson's equation, and removing each mean makes the solution periodic.
        for (int pass = 0; pass < 3; ++pass) {
            if (pass > 0) std::partial_sum(profile.begin(), profile.end(), profile.begin());
            const double mean = std::accumulate(profile.begin(), profile.end(), 0.0) / slabs;
            for (double& value : profile) value -= mean;
        }
        const auto [lowest, highest] = std::ranges::minmax(profile);
        const double period = 1 / norm(combine(get_neighbour_direction(direction), lattice_.reciprocal));
        sum += square(4 * kPi * square(period) / (slabs * lattice_.volume) * std::max(-lowest, highest));
    }
    return std::sqrt(sum);
}

}  // namespace ewaldine
