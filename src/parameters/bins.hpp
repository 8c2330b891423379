// The neighbour search of SystemStatistics. No result depends on the number of threads.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ewaldine/view.hpp"
#include "math/lattice.hpp"

namespace ewaldine {

/// Calls task(index) for each index in [0, count), on any threads. Tasks do not throw.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

inline void serial_for(int count, const std::function<void(int)>& task) {
    for (int index = 0; index < count; ++index) task(index);
}

/// The charged atoms, sorted into bins. Lengths are in units of a radius, and bins are about half of it wide.
class Bins {
public:
    struct Charge {
        Vector position;  ///< Wrapped into the cell.
        float charge;     ///< In units of the RMS charge.
        int atom;
    };

    /// Sorts the charged atoms for neighbour searches within `radius`, with a stable counting sort by bin. In
    /// `charges()` they are ordered by bin (z fastest), then by atom index. Uncharged atoms are omitted.
    Bins(const Atoms& atoms, const Lattice& lattice, double radius, double rms_charge, ParallelFor parallel_for);

    [[nodiscard]] std::span<const Charge> charges() const {
        return {charges_.get(), static_cast<std::size_t>(starts_.back())};
    }

    /// The sums over one bin.
    struct Moments {
        double charge;
        double square_charge;
    };

    [[nodiscard]] std::span<const Moments> get_moments() const { return moments_; }
    [[nodiscard]] double get_volume() const { return lattice_.volume; }

    /// Calls visit(atom, importance), where the importance is about the atom's share of the squared error.
    template <class Visit>
    void for_each_importance(const Visit& visit) const {
        for (std::size_t bin = 0; bin + 1 < starts_.size(); ++bin) {
            const double bin_weight = 1 + moments_[bin].square_charge;
            for (int i = starts_[bin]; i < starts_[bin + 1]; ++i)
                visit(i, bin_weight * square<double>(charges_[i].charge));
        }
    }

    struct Neighbour {
        int index;
        double r2;
    };

    /// Replaces `found` with every charge within the radius of charges()[centre], including its periodic images.
    void find_neighbours(int centre, std::vector<Neighbour>& found) const;

    /// The sum of the squared forces between charges within `distance`, which must be below the bin width, or nullopt
    /// if there are more than `max_pairs` such pairs. One pair can dominate the sum, so it cannot be sampled.
    /// force(atom, other atom, r^2) is for unit charges. Reorders the atoms within dense bins.
    std::optional<double> sum_square_close_forces(double distance, double max_pairs,
                                                  const std::function<double(int, int, double)>& force);

    /// The peak potential of the plane-averaged charge, summed in quadrature over the 13 lowest-index directions.
    [[nodiscard]] double get_planar_potential() const;

private:
    template <class Visit>
    void for_each_run(const Vector& position, const Vector& reach, const Visit& visit) const;
    [[nodiscard]] Vector get_reach_in_bins(double distance) const;
    [[nodiscard]] int bin_count() const { return bins_[0] * bins_[1] * bins_[2]; }

    Lattice lattice_;
    ParallelFor parallel_for_;
    Int3 bins_{};
    std::vector<int> starts_;
    std::vector<Moments> moments_;
    std::unique_ptr<Charge[]> charges_;  // NOLINT(modernize-avoid-c-arrays): a vector would clear it on one thread.
};

}  // namespace ewaldine
