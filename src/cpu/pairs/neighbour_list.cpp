#include "cpu/pairs/neighbour_list.hpp"

#include <algorithm>

namespace ewaldine::cpu {

namespace {

/// Outputs are written for this many slots at a time, whose sums fit the first-level cache.
constexpr int kSlotsPerChunk = 256;

template <class Real>
using SumChunk = std::array<Real, get_sum_size(SumLevel::AtomVirial) * kSlotsPerChunk>;

/// Water takes about 700 bytes an atom at a cutoff of 1.2 nm: 600 entries for each cluster, and unused ends of pages.
std::size_t get_max_list_bytes(int atom_count) {
    return std::min((std::size_t{4} << 20) + std::size_t{4096} * atom_count, get_physical_memory() / 4);
}

template <class Real>
int get_lane_count() {
    return std::get<PositionKernels<Real>>(get_position_kernels()).lane_count;
}

template <class Real>
void add_array(const Real* __restrict source, std::size_t count, Real* __restrict target) {
    for (std::size_t k = 0; k < count; ++k) target[k] += source[k];
}

/// Calls fill(first_slot, scalar_count, sums) and then writes the outputs, for each chunk of a column. Returns its
/// energy.
template <class Real, class Fill>
double write_column(const PairTerm<Real>& term, SumLevel level, const CellList<Real>& list, int column,
                    const Fill& fill) {
    const SortedAtoms& atoms = list.get_atoms();
    const int end = atoms.column_starts[column + 1];
    double energy = 0;
    for (int first = atoms.column_starts[column]; first < end; first += kSlotsPerChunk) {
        const int count = std::min(kSlotsPerChunk, end - first);
        alignas(64) SumChunk<Real> sums;
        fill(first, get_sum_size(level) * count, sums.data());
        energy += term.write_outputs({level, count, atoms.ids + first, list.get_records() + first, sums.data()});
    }
    return energy;
}

}  // namespace

/// Sums each page that a search fills, and links it into the pool while that has room.
template <class Real>
class NeighbourList<Real>::PageConsumer final : public PageSink {
public:
    /// `pool` may be null.
    PageConsumer(const PageTask<Real>& task, PagePool* pool)
        : task_(task), pool_(pool), is_complete_(pool != nullptr) {}

    ListPage& acquire_page() override {
        const int index = pool_ != nullptr ? pool_->acquire_page() : PagePool::kNoPage;
        is_complete_ &= index != PagePool::kNoPage;
        if (!is_complete_) return scratch_page_;
        ListPage& page = (*pool_)[index];
        page.next_page = PagePool::kNoPage;
        *std::exchange(last_link_, &page.next_page) = index;
        return page;
    }

    void consume_page(const ListPage& page) override { task_.term.sum_page(task_, page, totals); }

    [[nodiscard]] int get_first_page() const { return is_complete_ ? first_page_ : PagePool::kNoPage; }

    PairTotals totals;

private:
    const PageTask<Real>& task_;
    PagePool* pool_;
    bool is_complete_;
    int first_page_ = PagePool::kNoPage;
    int* last_link_ = &first_page_;
    ListPage scratch_page_;
};

template <class Real>
bool NeighbourList<Real>::update(const ParallelExecutor& executor, const ListArgs& args) {
    if (!is_built_) return false;
    args_ = args;
    const auto update_within = [&](double radius) {
        const double max_displacement =
            get_max_displacement(geometry_.lattice.vectors, radius, args.lattice.vectors, args.cutoff);
        return max_displacement >= 0 &&
               members_.update(executor, geometry_, args.lattice, args.atoms, max_displacement);
    };
    if (update_within(geometry_.radius)) {
        is_reused_ = true;
        return true;
    }
    const bool is_jump = jump_count_ < kMaxJumpCount ? !is_reused_ : !update_within(args.cutoff + args.skin);
    jump_count_ = is_jump ? std::min(jump_count_ + 1, kMaxJumpCount) : 0;
    return false;
}

template <class Real>
void NeighbourList<Real>::build(const ParallelExecutor& executor, const ListArgs& args, const AtomSubset& members,
                                const std::uint8_t* perturbed) {
    is_built_ = is_reused_ = false;
    stored_lane_count_ = 0;
    args_ = args;
    geometry_.configure(args.lattice, args.cutoff, jump_count_ < kMaxJumpCount ? args.skin : 0, args.atom_spacing,
                        members.count);
    members_.sort(executor, geometry_, args.lattice, args.atoms, members);
    blocks_.plan(geometry_, members_.get_atoms().column_starts);
    index_atoms(executor, perturbed);
    is_built_ = true;
    ++build_count_;
}

template <class Real>
void NeighbourList<Real>::index_atoms(const ParallelExecutor& executor, const std::uint8_t* perturbed) {
    const SortedAtoms& atoms = members_.get_atoms();
    const int indexed_count = args_.exclusions.atoms;
    int* slots = slots_.reserve(indexed_count);
    if (std::cmp_less(atoms.count, args_.atoms.positions.count)) std::fill_n(slots, indexed_count, -1);
    has_perturbed_ = perturbed != nullptr;
    if (has_perturbed_) std::fill_n(perturbed_.reserve(atoms.count + kMarkPadding) + atoms.count, kMarkPadding, 0);
    if (indexed_count == 0 && !has_perturbed_) return;
    executor.for_each(geometry_.grid.get_column_count(), [&](int column, int) {
        for (int slot = atoms.column_starts[column], end = atoms.column_starts[column + 1]; slot < end; ++slot) {
            const int id = atoms.ids[slot];
            if (id < indexed_count) slots[id] = slot;
            if (perturbed != nullptr) perturbed_[slot] = perturbed[id];
        }
    });
}

template <class Real>
void NeighbourList<Real>::reserve_search_scratch(int thread_count) {
    visits_.reserve(thread_count, 1UL * (2 * geometry_.column_reach[0] + 1) * (2 * geometry_.column_reach[1] + 1));
    if (marks_.reserve(thread_count, members_.get_atoms().count + kMarkPadding)) marks_.fill(0);
}

template <class Real>
OmittedPairs NeighbourList<Real>::get_omitted_pairs() const {
    const bool images_overlap = args_.exclusions.atoms > 0 && get_shortest_vector(args_.lattice) < 2.001 * args_.cutoff;
    return {args_.exclusions, slots_.data(), has_perturbed_ ? perturbed_.data() : nullptr,
            images_overlap ? &args_.lattice : nullptr, args_.atoms.positions};
}

template <class Real>
SearchTask NeighbourList<Real>::make_search_task(const SortedAtoms& targets, const OmittedPairs& omitted,
                                                 int thread) const {
    return {.geometry = geometry_,
            .sources = members_.get_atoms(),
            .targets = targets,
            .omitted = omitted,
            .blocks = nullptr,
            .block = 0,
            .lane_count = get_lane_count<Real>(),
            .visits = visits_.get(thread),
            .marks = marks_.get(thread)};
}

template <class Real>
PageTask<Real> NeighbourList<Real>::make_page_task(const PairTerm<Real>& term, SumLevel level, int thread) const {
    const PageAtoms<Real> atoms{members_.get_records(), members_.get_atoms().ids, args_.atoms.positions};
    return {term, level, geometry_, args_.lattice, args_.cutoff, atoms, atoms, thread};
}

template <class Real>
EnergySum NeighbourList<Real>::sum_pairs(const ParallelExecutor& executor, const PairTerm<Real>& term, SumLevel level) {
    reserve_search_scratch(executor.size);
    // The blocks' sums have the plan's precision, which is too low for the many periodic images of a small cell.
    if (get_shortest_vector(args_.lattice) >= args_.cutoff / 2) return sum_half_shell(executor, term, level);
    return sum_full_shell(executor, term, level, members_, args_.atoms.positions, get_omitted_pairs());
}

template <class Real>
void NeighbourList<Real>::sum_at_targets(const ParallelExecutor& executor, const PairTerm<Real>& term, SumLevel level,
                                         const Targets& targets) {
    reserve_search_scratch(executor.size);
    targets_.sort(executor, geometry_, args_.lattice, targets.source, targets.subset);
    OmittedPairs omitted = targets.has_exclusions ? get_omitted_pairs() : OmittedPairs{};
    omitted.perturbed = nullptr;
    sum_full_shell(executor, term, level, targets_, targets.source.positions, omitted);
}

template <class Real>
EnergySum NeighbourList<Real>::sum_half_shell(const ParallelExecutor& executor, const PairTerm<Real>& term,
                                              SumLevel level) {
    const int atom_count = members_.get_atoms().count;
    const int block_count = blocks_.get_block_count();
    const std::size_t sum_size = get_sum_size(level);
    block_records_.reserve(executor.size, blocks_.get_max_size());
    // One thread visits the blocks in order, so it can add each one's sums while they are cached, with the same bits.
    const bool merges_eagerly = executor.size == 1;
    Real* const sums = block_sums_.reserve(
        sum_size * (merges_eagerly ? 2UL * atom_count + 1 : blocks_.get_max_total_size(atom_count)));
    if (merges_eagerly) std::fill_n(sums, sum_size * atom_count, Real{0});

    // Where an exclusion's image depends on the current positions, so do the pages.
    const int lane_count = get_omitted_pairs().overlapping_lattice != nullptr ? 0 : get_lane_count<Real>();
    const bool is_stale = lane_count == 0 || lane_count != stored_lane_count_;
    stored_lane_count_ = 0;
    if (is_stale) {
        pool_.release_all();
        std::fill_n(first_pages_.reserve(block_count), block_count, PagePool::kNoPage);
    }
    const PairTotals totals = executor.sum(block_count, partial_totals_, [&](int block, int thread) {
        Real* block_sums = sums + sum_size * (merges_eagerly ? atom_count : blocks_.get_first_sum(block));
        const PairTotals block_totals =
            sum_block(make_page_task(term, level, thread), block, block_sums, is_stale && lane_count != 0);
        if (!merges_eagerly) return block_totals;
        for (const BlockColumn& column : blocks_.get_columns(block))
            add_array(block_sums + sum_size * column.first_index, sum_size * column.count,
                      sums + sum_size * column.first_slot);
        return block_totals;
    });
    if (!pool_.grow_to_demand(get_max_list_bytes(atom_count))) stored_lane_count_ = lane_count;
    throw_if_error(totals.error);
    return {executor.sum(geometry_.grid.get_column_count(), partial_energies_,
                         [&](int column, int) { return merge_column(term, level, column, merges_eagerly); }),
            totals.virial};
}

template <class Real>
PairTotals NeighbourList<Real>::sum_block(PageTask<Real> task, int block, Real* block_sums, bool stores_pages) {
    const int size = blocks_.get_size(block);
    if (size == 1) return {};
    task.block_columns = blocks_.get_columns(block);
    task.block_sums = block_sums;
    std::fill_n(task.block_sums, std::ptrdiff_t{get_sum_size(task.level)} * size, Real{0});
    AtomRecord<Real>* records = block_records_.get(task.thread);
    for (const BlockColumn& column : task.block_columns)
        std::copy_n(members_.get_records() + column.first_slot, column.count, records + column.first_index);
    records[size - 1] = {};
    task.targets.records = task.sources.records = records;

    PageConsumer consumer(task, stores_pages ? &pool_ : nullptr);
    if (first_pages_[block] == PagePool::kNoPage) {
        SearchTask search = make_search_task(members_.get_atoms(), get_omitted_pairs(), task.thread);
        search.blocks = &blocks_;
        search.block = block;
        search_columns(search, blocks_.get_column_range(block, 0), blocks_.get_column_range(block, 1), consumer);
        first_pages_[block] = consumer.get_first_page();
        return consumer.totals;
    }
    for (int page = first_pages_[block]; page != PagePool::kNoPage; page = pool_[page].next_page)
        consumer.consume_page(pool_[page]);
    return consumer.totals;
}

template <class Real>
double NeighbourList<Real>::merge_column(const PairTerm<Real>& term, SumLevel level, int column, bool is_merged) const {
    const int first_slot = members_.get_atoms().column_starts[column];
    const auto get_sums = [&](std::size_t index) { return block_sums_.data() + get_sum_size(level) * index; };
    return write_column(term, level, members_, column, [&](int first, int size, Real* sums) {
        if (is_merged) return static_cast<void>(std::copy_n(get_sums(first), size, sums));
        std::fill_n(sums, size, Real{0});
        blocks_.for_each_copy(column,
                              [&](std::size_t index) { add_array(get_sums(index + first - first_slot), size, sums); });
    });
}

template <class Real>
EnergySum NeighbourList<Real>::sum_full_shell(const ParallelExecutor& executor, const PairTerm<Real>& term,
                                              SumLevel level, const CellList<Real>& targets, const ConstView& positions,
                                              const OmittedPairs& omitted) {
    const SortedAtoms& atoms = targets.get_atoms();
    const std::ptrdiff_t sum_size = get_sum_size(level);
    double* target_sums = target_sums_.reserve(sum_size * atoms.count);
    const BinGrid& grid = geometry_.grid;
    const PairTotals totals = executor.sum(grid.get_column_count(), partial_totals_, [&](int column, int thread) {
        std::fill(target_sums + sum_size * atoms.column_starts[column],
                  target_sums + sum_size * atoms.column_starts[column + 1], 0.0);
        PageTask<Real> task = make_page_task(term, level, thread);
        task.targets = {targets.get_records(), atoms.ids, positions};
        task.target_sums = target_sums;
        PageConsumer consumer(task, nullptr);
        const int x = column / grid.bins[1];
        const int y = column % grid.bins[1];
        search_columns(make_search_task(atoms, omitted, thread), {x, x + 1}, {y, y + 1}, consumer);
        return consumer.totals;
    });
    throw_if_error(totals.error);
    EnergySum sum;
    sum.energy = executor.sum(grid.get_column_count(), partial_energies_, [&](int column, int) {
        return write_column(term, level, targets, column, [&](int first, int size, Real* sums) {
            for (int k = 0; k < size; ++k) sums[k] = static_cast<Real>(target_sums[sum_size * first + k]);
        });
    });
    for (int c = 0; c < 6; ++c) sum.virial[c] = totals.virial[c] / 2;
    return sum;
}

template class NeighbourList<float>;
template class NeighbourList<double>;

}  // namespace ewaldine::cpu
