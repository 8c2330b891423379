#include "cpu/pairs/close_pairs.hpp"

#include <algorithm>

namespace ewaldine::cpu {

namespace {

int get_slot(std::span<const BlockColumn> block_columns, int index) {
    if (block_columns.empty()) return index;
    const BlockColumn column = std::ranges::upper_bound(block_columns, index, {}, &BlockColumn::first_index)[-1];
    return column.first_slot + index - column.first_index;
}

/// `r` is from the other atom to the one whose sums these are.
template <class T>
void add_to_sums(T* sums, SumLevel level, const BareTerm<double>& term, double other_charge, const Vector& r) {
    const double force = other_charge * term.force;
    for (int c = 0; c < 3; ++c) sums[c] += static_cast<T>(force * r[c]);
    if (level != SumLevel::Field) sums[3] += static_cast<T>(other_charge * term.potential);
    for (int c = 0; c < 6 && level == SumLevel::AtomVirial; ++c)
        sums[4 + c] += static_cast<T>(force * r[symmetric_row(c)] * r[symmetric_column(c)]);
}

}  // namespace

template <class Real>
void add_close_pair(const PageTask<Real>& task, const Segment& segment, int i, int source_index, PairTotals& totals) {
    const int target_index = segment.first_index + i;
    const int target = task.targets.ids[get_slot(task.block_columns, target_index)];
    const int source = task.sources.ids[get_slot(task.block_columns, source_index)];

    // The records identify the periodic image.
    const auto origin = task.get_origin(segment);
    const AtomRecord<Real>* cluster = task.targets.records + segment.first_index;
    const Vector unwrapped =
        minus(load_vector(task.targets.positions, target), load_vector(task.sources.positions, source));
    Vector estimate{};
    for (int c = 0; c < 3; ++c) {
        estimate[c] = subtract_coordinates(cluster[i].position[c], cluster[0].position[c]);
        estimate[c] -= subtract_coordinates(task.sources.records[source_index].position[c], origin[c]);
    }
    Vector wraps =
        task.lattice.fractional(minus(unwrapped, scaled(estimate, task.get_coordinate_scale() * task.cutoff)));
    for (double& count : wraps) count = std::rint(count);
    const Vector r = scaled(minus(unwrapped, task.lattice.cartesian(wraps)), 1 / task.cutoff);
    if (dot(r, r) >= 1) return;

    const ExactPair pair = task.term.compute_exact_pair(target, source, dot(r, r));
    totals.error = std::min(totals.error, pair.error);
    add_outer(totals.virial, pair.target_charge * pair.source_charge * pair.term.force, r[0], r[1], r[2]);
    const std::ptrdiff_t size = get_sum_size(task.level);
    if (task.block_sums == nullptr)
        return add_to_sums(task.target_sums + size * target_index, task.level, pair.term, pair.source_charge, r);
    add_to_sums(task.block_sums + size * target_index, task.level, pair.term, pair.source_charge, r);
    add_to_sums(task.block_sums + size * source_index, task.level, pair.term, pair.target_charge, scaled(r, -1));
}

template void add_close_pair(const PageTask<float>&, const Segment&, int, int, PairTotals&);
template void add_close_pair(const PageTask<double>&, const Segment&, int, int, PairTotals&);

}  // namespace ewaldine::cpu
