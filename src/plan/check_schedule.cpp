#include "plan/check_schedule.hpp"

namespace ewaldine {
namespace {

/// A time that is linear in the atom count.
struct LinearTime {
    double fixed_seconds;
    double atom_seconds;

    [[nodiscard]] constexpr double evaluate(double atom_count) const {
        return fixed_seconds + atom_count * atom_seconds;
    }
};

// From docs/performance.md, for 16 cores and an H200. Fewer cores lengthen a call more than a check.
constexpr LinearTime kCpuWholeSum{75e-6, 55e-9};
constexpr LinearTime kCpuMesh{90e-6, 7.5e-9};
constexpr LinearTime kGpuWholeSum{46e-6, 1.5e-9};
constexpr LinearTime kGpuMesh{16e-6, 0.11e-9};
constexpr LinearTime kModelCheck{0.7e-3, 33e-9};  ///< As long as choosing parameters.
constexpr LinearTime kMeasurement{4e-3, 500e-9};  ///< As long as four calls with their set-up.
constexpr double kCpuSampleSeconds = 1e-6;
constexpr double kGpuSampleSeconds = 50e-6;

/// The fractions of the calls' time that checks, and sampling the atoms, may take.
constexpr double kCheckShare = 0.01;
constexpr double kSampleShare = 0.003;

/// Checks may run ahead of their share by this many calls' time or, when atoms jump, by this many checks.
constexpr double kReserveCalls = 30;
constexpr double kReserveChecks = 8;

// Displacements in spacings. Atoms jump if they outrun a random walk with steps of twice those of hydrogen in 2 fs.
// A measured error depends on where atoms lie within a grid cell, and a modelled one only on who their neighbours are.
constexpr double kJumpStep = 0.05;
constexpr double kMeasuredDisplacement = 0.15;
constexpr double kModelledDisplacement = 0.5;

/// Atoms outside the sample may have moved, so a check is due after this many times the shortest sustained interval.
constexpr double kMaxIntervals = 4;

}  // namespace

void CheckSchedule::count_call(const PlanConfig& config, std::size_t atom_count, bool has_pairs) {
    const bool is_cpu = config.options.device.kind == DeviceKind::Cpu;
    atom_count_ = static_cast<double>(atom_count);
    has_pairs_ = has_pairs;
    call_seconds_ = (is_cpu      ? has_pairs ? kCpuWholeSum : kCpuMesh
                     : has_pairs ? kGpuWholeSum
                                 : kGpuMesh)
                        .evaluate(atom_count_);
    spent_ = std::max(spent_ - kCheckShare, std::min(0.0, kReserveCalls - get_check_cost()));
    ++calls_since_check_;
}

double CheckSchedule::get_check_cost() const {
    return (needs_measurement_ ? kMeasurement : kModelCheck).evaluate(atom_count_) / call_seconds_;
}

bool CheckSchedule::is_due(const PlanConfig& config, const Atoms& atoms, std::size_t exclusion_count) {
    const Promise& promise = *config.parameters.promise;
    if (!has_baseline()) {
        const AtomSample sample(atoms, config.options.stream);
        const bool is_plain = promise.fingerprint == sample.compute_fingerprint();
        if (!is_plain && promise.fingerprint != sample.compute_fingerprint(config.options.precision, exclusion_count))
            return true;
        set_baseline(config, sample, !is_plain);
        has_checked_pairs_ = true;
        return false;
    }
    const double cost = get_check_cost();
    if (calls_since_check_ * kCheckShare >= kMaxIntervals * cost) return true;
    if (spent_ >= kReserveChecks * cost) return false;
    if (has_unsampled_change_ || (has_pairs_ && !has_checked_pairs_)) return true;
    if (calls_since_check_ < next_sample_call_) return false;

    // The first calls after a check are sampled at growing intervals, so that a jump is seen at once.
    const double sample_seconds = config.options.device.kind == DeviceKind::Cpu ? kCpuSampleSeconds : kGpuSampleSeconds;
    next_sample_call_ =
        calls_since_check_ + std::min(calls_since_check_ / 8, sample_seconds / (kSampleShare * call_seconds_));
    const double change =
        AtomSample(atoms, config.options.stream)
            .measure_change(config.reduced_lattice, baseline_, *baseline_lattice_, promise.atom_spacing);
    if (!needs_measurement_ && change <= kModelledDisplacement) return false;
    const bool is_jump = change > kJumpStep * std::sqrt(calls_since_check_);
    return is_jump || (change > kMeasuredDisplacement && spent_ + cost <= kReserveCalls);
}

bool CheckSchedule::is_due_unseen() const {
    return has_baseline() ? calls_since_check_ * kCheckShare >= get_check_cost() : calls_since_check_ > 0;
}

void CheckSchedule::record_check(const PlanConfig& config, const Atoms& atoms, bool has_measured) {
    set_baseline(config, AtomSample(atoms, config.options.stream), has_measured);
    spent_ += get_check_cost();
}

void CheckSchedule::set_baseline(const PlanConfig& config, const AtomSample& sample, bool needs_measurement) {
    baseline_ = sample;
    baseline_lattice_ = config.reduced_lattice;
    needs_measurement_ = needs_measurement;
    has_unsampled_change_ = false;
    has_checked_pairs_ = has_pairs_;
    calls_since_check_ = next_sample_call_ = 0;
}

double get_distributed_check_interval(const PlanConfig& config, std::size_t atom_count, bool has_measured,
                                      int rank_count) {
    // The check runs on one core, and the times above are for 16.
    const auto count = static_cast<double>(atom_count);
    const double check_seconds = std::max(16, rank_count) * (has_measured ? kMeasurement : kModelCheck).evaluate(count);
    return check_seconds /
           (kCheckShare * (config.options.device.kind == DeviceKind::Cpu ? kCpuMesh : kGpuMesh).evaluate(count));
}

}  // namespace ewaldine
