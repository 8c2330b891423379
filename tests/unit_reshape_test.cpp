// Transposes and halo exchanges between random periodic boxes, over a mock transport.
#include <gtest/gtest.h>

#include <map>

#include "cpu/backend.hpp"
#include "cpu/distributed/grid_ops.hpp"
#include "distributed/reshape.hpp"
#include "support/system.hpp"

namespace ewaldine::test {
namespace {

/// The last message for each (sender, receiver).
using MessageStore = std::map<std::pair<int, int>, std::vector<std::byte>>;

/// Lets ranks run sequentially: a receive whose message has not been sent yet is skipped.
class MockTransport final : public Transport {
public:
    MockTransport(int rank, MessageStore& store) : rank_(rank), store_(&store) {}

    std::byte* buffer(int index, std::size_t bytes) override {
        buffers_[index].resize(bytes);
        return buffers_[index].data();
    }
    void start(Messages sends, Messages /*receives*/) override {
        for (const Message& message : sends) {
            const std::byte* data = buffers_[message.buffer].data() + message.offset;
            (*store_)[{rank_, message.peer}].assign(data, data + message.bytes);
        }
    }
    void finish_receives(Messages receives) override {
        for (const Message& message : receives) {
            const auto entry = store_->find({message.peer, rank_});
            if (entry == store_->end()) continue;
            ASSERT_EQ(entry->second.size(), message.bytes);
            std::ranges::copy(entry->second, buffers_[message.buffer].data() + message.offset);
        }
    }
    void finish_sends(Messages /*sends*/, bool /*ends_graph*/) override {}

private:
    int rank_;
    MessageStore* store_;
    std::array<std::vector<std::byte>, 2> buffers_;
};

/// For each value of a box with `width` values a point, its row-major index in the periodic grid.
std::vector<int> list_global_indices(const Box& box, const Int3& period, int width) {
    std::vector<int> indices;
    for (int x = box.first[0]; x < box.first[0] + box.size[0]; ++x) {
        for (int y = box.first[1]; y < box.first[1] + box.size[1]; ++y) {
            const int row = x % period[0] * period[1] + y % period[1];
            for (int z = box.first[2] * width; z < (box.first[2] + box.size[2]) * width; ++z)
                indices.push_back(row * period[2] * width + z % (period[2] * width));
        }
    }
    return indices;
}

/// Rank r has sources[r] and targets[r]. Each target value must be the sum of the source values at its grid point.
void expect_reshape_matches_global_grid(const std::vector<Box>& sources, const std::vector<Box>& targets,
                                        const Int3& period, int width, bool add) {
    const int rank_count = static_cast<int>(sources.size());
    Random random(rank_count);
    std::vector<double> global(Box{{}, period}.points() * width);
    std::vector<std::vector<double>> inputs(rank_count);
    std::vector<distributed::RankBox> source_list;
    std::vector<distributed::RankBox> target_list;
    for (int rank = 0; rank < rank_count; ++rank) {
        source_list.push_back({rank, sources[rank]});
        target_list.push_back({rank, targets[rank]});
        for (const int index : list_global_indices(sources[rank], period, width))
            global[index] += inputs[rank].emplace_back(std::floor(random.uniform(1, 1e6)));
    }
    const auto make_array = [&](std::vector<double>& values, const Box& box) {
        const std::ptrdiff_t row_length = std::ptrdiff_t{box.size[2]} * width;
        return std::array{BoxArray{values.data(), {box.size[1] * row_length, row_length}}};
    };
    const auto queue = cpu::make_queue({});
    const auto grid_ops = cpu::make_grid_ops<double>(std::make_shared<const cpu::ParallelExecutor>());
    MessageStore store;
    // The first pass only fills the store.
    for (const bool is_checked : {false, true}) {
        for (int rank = 0; rank < rank_count; ++rank) {
            constexpr double kInitialValue = 0.5;
            std::vector<double> actual(targets[rank].points() * width, kInitialValue);
            MockTransport transport(rank, store);
            distributed::Reshape(rank, source_list, target_list, period, width, Precision::Double)
                .run(*queue, *grid_ops, transport, make_array(inputs[rank], sources[rank]),
                     make_array(actual, targets[rank]), add);
            if (!is_checked) continue;
            std::vector<double> expected;
            for (const int index : list_global_indices(targets[rank], period, width))
                expected.push_back(global[index] + (add ? kInitialValue : 0));
            ASSERT_EQ(actual, expected) << "rank " << rank << " of " << rank_count;
        }
    }
}

TEST(Reshape, AccumulatesRandomBoxesAcrossThePeriodicBoundary) {
    constexpr Int3 kPeriod{7, 6, 9};
    Random random(1);
    for (int trial = 0; trial < 60; ++trial) {
        SCOPED_TRACE(trial);
        const auto generate_boxes = [&] {
            std::vector<Box> boxes(1 + trial % 5);
            for (Box& box : boxes) {
                for (int a = 0; a < 3; ++a) {
                    box.first[a] = static_cast<int>(random.uniform(0, kPeriod[a]));
                    box.size[a] = static_cast<int>(random.uniform(0, kPeriod[a] + 1));
                }
            }
            return boxes;
        };
        const std::vector<Box> sources = generate_boxes();
        expect_reshape_matches_global_grid(sources, generate_boxes(), kPeriod, 1 + trial % 2, true);
    }
}

TEST(Reshape, TransposesBetweenPartitionsOfTheSpectrum) {
    for (const Layout layout : {Layout::Slabs, Layout::Pencils}) {
        for (const int rank_count : {1, 2, 6, 12}) {
            const distributed::Decomposition decomposition({7, 5, 8}, rank_count, layout, DeviceKind::Cpu);
            const Int3 shape = decomposition.half_spectrum();
            std::array<std::vector<Box>, 3> boxes;
            for (int axis = 0; axis < 3; ++axis) {
                std::vector<int> owner_counts(Box{{}, shape}.points());
                for (int rank = 0; rank < rank_count; ++rank) {
                    boxes[axis].push_back(decomposition.get_spectrum_box(rank, axis));
                    for (const int index : list_global_indices(boxes[axis].back(), shape, 1)) ++owner_counts[index];
                }
                ASSERT_EQ(owner_counts, std::vector(owner_counts.size(), 1)) << "axis " << axis;
            }
            for (int axis = 0; axis < 3; ++axis)
                expect_reshape_matches_global_grid(boxes[axis], boxes[(axis + 1) % 3], shape, 2, false);
        }
    }
}

}  // namespace
}  // namespace ewaldine::test
