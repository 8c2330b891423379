// Arrays that overlap themselves or each other are rejected, and interleaved ones are not.
#include <set>
#include <utility>

#include "plan/array_checks.hpp"
#include "support/device_array.hpp"
#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

/// The address of every 4-byte word that the array covers, as often as it is covered.
std::multiset<const std::byte*> list_words(const NamedArray& array) {
    const ConstView& view = array.view;
    const std::ptrdiff_t bytes = view.precision == Precision::Single ? 4 : 8;
    std::multiset<const std::byte*> words;
    for (std::ptrdiff_t i = 0; std::cmp_less(i, view.count); ++i) {
        for (int c = 0; c < array.components; ++c) {
            const auto* element =
                static_cast<const std::byte*>(view.data) + (i * view.stride + c * view.component_stride) * bytes;
            for (int offset = 0; offset < bytes; offset += 4) words.insert(element + offset);
        }
    }
    return words;
}

TEST(AliasCheckers, AgreeWithEnumerationOnRandomLayouts) {
    std::vector<float> memory(4096);
    Random random(1);
    const auto draw = [&](int low, int high) { return static_cast<int>(std::floor(random.uniform(low, high + 1))); };
    const auto draw_array = [&](const char* name) {
        const ConstView view{&memory[2048 + draw(-20, 20)], static_cast<std::size_t>(draw(1, 7)), draw(-14, 14),
                             draw(0, 1) == 0 ? 1 : draw(-8, 8),
                             draw(0, 1) == 0 ? Precision::Single : Precision::Double};
        return NamedArray{name, view, std::array{1, 3, 3, 9}[draw(0, 3)]};
    };
    const auto has_repeats = [](const auto& words) { return std::ranges::adjacent_find(words) != words.end(); };
    std::array<int, 2> outcome_counts{};
    for (int trial = 0; trial < 20000; ++trial) {
        const NamedArray output = draw_array("forces");
        const NamedArray input = draw_array("positions");
        const auto output_words = list_words(output);
        const auto input_words = list_words(input);
        AliasChecker checker;
        ASSERT_EQ(static_cast<bool>(throws_error([&] { checker.add_output(output); }, "forces")),
                  has_repeats(output_words))
            << "trial " << trial;
        if (has_repeats(output_words)) continue;
        const bool broadcasts = input.view.stride == 0 || input.view.component_stride == 0;
        const bool overlaps = (has_repeats(input_words) && !broadcasts) ||
                              std::ranges::any_of(input_words, [&](auto* word) { return output_words.contains(word); });
        ASSERT_EQ(static_cast<bool>(throws_error([&] { checker.check_input(input); }, "overlap")), overlaps)
            << "trial " << trial;
        ++outcome_counts[overlaps ? 1 : 0];
    }
    EXPECT_GT(std::ranges::min(outcome_counts), 2000);
}

EWALDINE_SUITE(Aliasing);

TEST_P(Aliasing, OneArrayOfStructsHoldsInputsAndOutputs) {
    const System system = spaced_charges(20, cubic(2), 1);
    const std::size_t count = system.size();
    const Device device = GetParam().device;
    std::vector<double> records;
    for (std::size_t i = 0; i < count; ++i) {
        const auto [x, y, z] = system.positions[i];
        records.insert(records.end(), {x, y, z, system.charges[i], NAN, NAN, NAN, NAN});
    }
    const DeviceArray<double> memory(records, device);
    const auto get_field = [&](int offset) { return scalars(memory.data() + offset, count, 8, device); };
    Plan plan = make_plan(system, classic_parameters());
    const Result result = plan.compute({get_field(0), get_field(3)},
                                       {.forces = get_field(4), .potentials = get_field(7), .virial = true});
    records = memory.read();
    EwaldResult actual{result.energy, result.virial};
    for (std::size_t i = 0; i < count; ++i) {
        actual.forces.push_back({records[8 * i + 4], records[8 * i + 5], records[8 * i + 6]});
        actual.potentials.push_back(records[8 * i + 7]);
    }
    EXPECT_LE(measure_max_error(system, actual, evaluate(system, classic_parameters())), get_rounding_tolerance());
}

TEST_P(Aliasing, EveryKindOfCallRejectsOverlaps) {
    const System system = spaced_charges(6, cubic(2), 2);
    const Device device = GetParam().device;
    const std::vector<double> contents(64, 0.5);
    const DeviceArray<double> memory(contents, device);
    const auto get_view = [&](int offset, int components = 1, std::size_t count = 6) {
        return scalars(memory.data() + offset, count, components, device);
    };
    const Atoms atoms{get_view(0, 3), get_view(18)};
    Plan plan = make_plan(system, classic_parameters());
    const auto plan_throws_error = [&](const Request& request, const char* substring) {
        return throws_error([&] { plan.compute(atoms, request); }, substring);
    };
    EXPECT_TRUE(plan_throws_error({.potentials = get_view(18)}, "the potentials overlap the charges"));
    EXPECT_TRUE(plan_throws_error({.forces = get_view(0, 3)}, "the forces overlap the positions"));
    EXPECT_TRUE(plan_throws_error({.forces = get_view(24, 3), .potentials = get_view(41)},
                                  "the forces overlap the potentials"));
    EXPECT_TRUE(plan_throws_error({.forces = get_view(24, 2)}, "forces overlaps itself"));
    EXPECT_TRUE(
        plan_throws_error({.potentials = get_view(24), .atom_energies = get_view(24)}, "overlap the atom energies"));
    EXPECT_TRUE(
        plan_throws_error({.probes = {get_view(24, 3), {}, get_view(24, 3)}}, "the probe fields overlap the probes"));
    std::array weights{0.5, 0.5};
    const std::array<ConstView, 2> states{get_view(18), get_view(24)};
    const auto run_states = [&](const View& energies) {
        return [&, energies] { plan.compute({atoms.positions, {}, states}, {.states = {weights, energies}}); };
    };
    EXPECT_TRUE(throws_error(run_states(get_view(29, 1, 2)), "the state energies overlap the charges"));
    EXPECT_TRUE(throws_error(run_states(scalars(weights.data(), 2)), "the state energies overlap the weights"));

    Stages stages(plan);
    stages.spread(system.atoms());
    EXPECT_TRUE(
        throws_error([&] { stages.gather(get_view(24, 3), get_view(24)); }, "the forces overlap the potentials"));

    DistributedPlan distributed(Ranks::threads(1)[0], system.lattice(), classic_parameters(), {.device = device});
    EXPECT_TRUE(throws_error([&] { distributed.compute(atoms, {.potentials = get_view(18)}); }, "overlap the charges"));

    BatchPlan batch_plan({.device = device, .precision = GetParam().precision});
    const Batch batch{atoms.positions, atoms.charges, get_view(24, 9, 1), {memory.data() + 33}};
    const auto batch_throws_error = [&](const BatchOutputs& outputs, const char* substring) {
        return throws_error([&] { batch_plan.differentiate(batch, {.charges = get_view(39)}, outputs); }, substring);
    };
    EXPECT_TRUE(batch_throws_error({.potentials = get_view(18)}, "the potentials overlap the charges"));
    EXPECT_TRUE(batch_throws_error({.cell_gradients = get_view(24, 9, 1)}, "the cell_gradients overlap the cells"));
    EXPECT_TRUE(batch_throws_error({.energies = get_view(38, 1, 1)}, "the energies overlap the system indices"));
    EXPECT_TRUE(batch_throws_error({.potentials = get_view(39)}, "overlap the changes of charges"));
    EXPECT_TRUE(batch_throws_error({.forces = get_view(45, 1)}, "forces overlaps itself"));
    EXPECT_TRUE(batch_throws_error({.potentials = get_view(45, 0)}, "stride of zero"));
    EXPECT_EQ(memory.read(), contents);
}

}  // namespace
}  // namespace ewaldine::test
