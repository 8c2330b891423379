// The counting sorts, mesh sort and cell list: permutation, bin membership, stability and thread-count independence.
#include <gtest/gtest.h>

#include <numeric>

#include "cpu/mesh/mesh_sort.hpp"
#include "cpu/pairs/cell_list.hpp"
#include "cpu/runtime/counting_sort.hpp"
#include "support/system.hpp"

namespace ewaldine::test {
namespace {

/// Random keys with their stable order and the start of each bin.
struct SortFixture {
    SortFixture(int count, int bin_count) : keys(count), order(count), starts(bin_count + 1) {
        Random random(count + bin_count);
        for (int& key : keys) {
            key = static_cast<int>(random.uniform(0, bin_count));
            ++starts[key + 1];
        }
        std::partial_sum(starts.begin(), starts.end(), starts.begin());
        for (int i = 0; i < count; ++i) order[i] = i;
        std::ranges::sort(order, {}, [&](int i) { return std::pair(keys[i], i); });
    }

    std::vector<int> keys;
    std::vector<int> order;
    std::vector<int> starts;
};

TEST(Sorts, SerialCountingSortIsStableAndOffsetByFirstIndex) {
    constexpr int kFirstIndex = 5;
    for (const int count : {0, 1, 1000}) {
        for (const int bin_count : {1, 17, 2000}) {
            const SortFixture expected(count, bin_count);
            std::vector<int> starts(bin_count + 1, -1);
            std::vector<int> order(count, -1);
            counting_sort(starts.data(), bin_count, kFirstIndex, [&](const auto& visit) {
                for (int i = 0; i < count; ++i)
                    visit(expected.keys[i], [&](int index) { order.at(index - kFirstIndex) = i; });
            });
            for (int& start : starts) start -= kFirstIndex;
            EXPECT_EQ(order, expected.order);
            EXPECT_EQ(starts, expected.starts);
        }
    }
}

TEST(Sorts, ParallelCountingSortIsStableForAnyThreadCount) {
    cpu::CountingSort sorter;
    for (const int thread_count : {1, 2, 5}) {
        const cpu::ParallelExecutor executor{thread_count};
        for (const auto& [count, bin_count] : {std::pair{0, 3}, {3, 40}, {1000, 17}}) {
            const SortFixture expected(count, bin_count);
            std::vector<int> order(count, -1);
            sorter.count(executor, count, bin_count, [&](int begin, int end, int* counters) {
                for (int i = begin; i < end; ++i) ++counters[expected.keys[i]];
            });
            sorter.for_each_chunk(executor, [&](int begin, int end, int* counters) {
                for (int i = begin; i < end; ++i) order[counters[expected.keys[i]]++] = i;
            });
            EXPECT_EQ(order, expected.order) << thread_count << " threads";
            EXPECT_EQ(std::vector(sorter.starts(), sorter.starts() + bin_count + 1), expected.starts);
        }
    }
}

TEST(Sorts, MeshSortOrdersAtomsByTileAndIndexForAnyThreadCount) {
    const System system = random_charges(3000, cubic(1), 1);
    cpu::MeshSort<double> sorter;
    const cpu::Tiling tiling({30, 25, 36}, 4, sorter.lanes());
    std::vector<std::vector<int>> expected(std::size_t{1} * tiling.columns() * tiling.tiles[2]);
    for (int i = 0; i < system.size(); ++i) {
        int tile = 0;
        for (int a = 0; a < 3; ++a)
            tile = tile * tiling.tiles[a] + static_cast<int>(system.positions[i][a] * tiling.grid[a]) / tiling.cells[a];
        expected[tile].push_back(i);
    }
    for (const int thread_count : {1, 2, 5}) {
        sorter.sort_chunks({thread_count}, {system.atoms(), system.size(), {Lattice(system.cell), nullptr}}, tiling);
        for (int column = 0; column < tiling.columns(); ++column) {
            sorter.sort_column(tiling, column);
            const int* starts = tiling.get_slice_starts(sorter.starts(), column);
            for (int slice = 0; slice < tiling.tiles[2]; ++slice) {
                std::vector<int> actual;
                for (int k = starts[slice]; k < starts[slice + 1]; ++k) {
                    actual.push_back(sorter.atoms()[k].id);
                    ASSERT_EQ(sorter.atoms()[k].charge, system.charges.at(actual.back()));
                }
                ASSERT_EQ(actual, expected[column * tiling.tiles[2] + slice])
                    << thread_count << " threads, column " << column << ", slice " << slice;
            }
        }
    }
}

TEST(Sorts, CellListOrdersAtomsByBinAndIndexForAnyThreadCount) {
    const System system = random_charges(3000, cubic(4), 2);
    const Lattice lattice(system.cell);
    cpu::SearchGeometry geometry;
    geometry.configure(lattice, 1, 0.1, 0.3, system.size());
    const BinGrid& grid = geometry.grid;
    std::vector<std::vector<int>> expected(grid.get_bin_count());
    for (int i = 0; i < system.size(); ++i) {
        int bin = 0;
        for (int a = 0; a < 3; ++a) bin = bin * grid.bins[a] + static_cast<int>(system.positions[i][a] / 4 * grid.bins[a]);
        expected[bin].push_back(i);
    }
    cpu::CellList<double> cell_list;
    for (const int thread_count : {1, 2, 5}) {
        cell_list.sort({thread_count}, geometry, lattice, {system.atoms().positions}, {nullptr, system.size()});
        const cpu::SortedAtoms& sorted = cell_list.get_atoms();
        for (int bin = 0; bin < grid.get_bin_count(); ++bin) {
            ASSERT_EQ(std::vector(sorted.ids + sorted.bin_starts[bin], sorted.ids + sorted.bin_starts[bin + 1]),
                      expected[bin])
                << thread_count << " threads, bin " << bin;
        }
    }
}

}  // namespace
}  // namespace ewaldine::test
