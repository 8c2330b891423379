// A Verlet list for one interaction.
//
// A build sorts the atoms, and fixes their reference positions. The pages of neighbours are a function of those alone,
// so storing them is only a cache: a block whose pages do not fit repeats its search, and gets the same bits.
#pragma once

#include "cpu/pairs/page_pool.hpp"
#include "cpu/pairs/pair_term.hpp"
#include "cpu/pairs/search_kernels.hpp"
#include "cpu/runtime/per_thread_buffer.hpp"

namespace ewaldine::cpu {

/// The arguments of one call.
struct ListArgs {
    AtomSource atoms;
    Lattice lattice;  ///< Reduced.
    double cutoff = 0;
    double skin = 0;
    double atom_spacing = 0;
    ExclusionListView exclusions = {};
};

/// Points that the atoms of a list act on.
struct Targets {
    AtomSource source;
    AtomSubset subset;
    bool has_exclusions = false;  ///< Whether they are atoms, rather than probes.
};

template <class Real>
class NeighbourList final : public NeighbourListControl {
public:
    /// Call it when the cutoff, the exclusions, the members or the perturbed atoms change.
    void reset() override { is_built_ = false; }
    [[nodiscard]] std::size_t get_build_count() const override { return build_count_; }

    /// Moves the atoms to their current positions. Returns false if the list must be built instead.
    [[nodiscard]] bool update(const ParallelExecutor& executor, const ListArgs& args);

    /// `perturbed` is as in PerturbationMask. Throws if a member's position is invalid.
    void build(const ParallelExecutor& executor, const ListArgs& args, const AtomSubset& members,
               const std::uint8_t* perturbed);

    // These follow `update` or `build`. They throw the minimum error of PairTerm::compute_exact_pair.

    /// Sums the pairs of members, and writes their outputs. The virial is in the term's own units.
    EnergySum sum_pairs(const ParallelExecutor& executor, const PairTerm<Real>& term, SumLevel level);
    /// Sums the members' terms at other points, and writes those points' outputs.
    void sum_at_targets(const ParallelExecutor& executor, const PairTerm<Real>& term, SumLevel level,
                        const Targets& targets);

private:
    class PageConsumer;

    void index_atoms(const ParallelExecutor& executor, const std::uint8_t* perturbed);
    void reserve_search_scratch(int thread_count);
    [[nodiscard]] OmittedPairs get_omitted_pairs() const;
    [[nodiscard]] SearchTask make_search_task(const SortedAtoms& targets, const OmittedPairs& omitted, int thread) const;
    [[nodiscard]] PageTask<Real> make_page_task(const PairTerm<Real>& term, SumLevel level, int thread) const;

    EnergySum sum_half_shell(const ParallelExecutor& executor, const PairTerm<Real>& term, SumLevel level);
    PairTotals sum_block(PageTask<Real> task, int block, Real* block_sums, bool stores_pages);
    double merge_column(const PairTerm<Real>& term, SumLevel level, int column, bool is_merged) const;
    /// Computes each pair once for each target, and sums in double precision. Nothing is stored.
    EnergySum sum_full_shell(const ParallelExecutor& executor, const PairTerm<Real>& term, SumLevel level,
                             const CellList<Real>& targets, const ConstView& positions, const OmittedPairs& omitted);

    ListArgs args_;
    bool is_built_ = false;
    std::size_t build_count_ = 0;
    SearchGeometry geometry_;
    CellList<Real> members_;
    CellList<Real> targets_;
    PairBlocks blocks_;
    Buffer<int> slots_;  ///< As OmittedPairs::slots.
    Buffer<std::uint8_t> perturbed_;
    bool has_perturbed_ = false;

    PagePool pool_;
    Buffer<int> first_pages_;     ///< For each block. It is PagePool::kNoPage if the block's pages are not stored.
    int stored_lane_count_ = 0;  ///< Of the pages in the pool, or 0 if they are stale.

    Buffer<Real> block_sums_;
    Buffer<double> target_sums_;
    Buffer<PairTotals> partial_totals_;
    Buffer<double> partial_energies_;

    // Each thread's scratch memory.
    PerThreadBuffer<AtomRecord<Real>> block_records_;
    PerThreadBuffer<ColumnVisit> visits_;
    PerThreadBuffer<std::uint8_t> marks_;
};

}  // namespace ewaldine::cpu
