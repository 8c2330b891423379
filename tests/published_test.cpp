// Values that NIST and other projects have published. They are not in this repository.
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

using nlohmann::json;

class Published : public OnEveryTarget {
protected:
    void SetUp() override {
        OnEveryTarget::SetUp();
        if (!std::filesystem::exists(get_reference_directory()))
            GTEST_SKIP() << "no reference data in " << get_reference_directory();
    }

    static std::filesystem::path get_reference_directory() {
        const char* path = std::getenv("EWALDINE_REFERENCE_DIR");
        return path != nullptr ? path : EWALDINE_REFERENCE_DIR;
    }

    static json read_json(const std::string& name) {
        return json::parse(std::ifstream(get_reference_directory() / name));
    }

    static System parse_system(const json& data) { return {data["box"], data["positions"], data["charges"]}; }

    static EwaldResult run(const json& data, const Parameters& parameters, Terms terms) {
        const System system = parse_system(data);
        PlanOptions plan_options = options(system);
        plan_options.coulomb_constant = data["parameters"]["coulomb_constant"];
        Plan plan(Cell(system.cell), parameters, plan_options);
        return compute(plan, system, terms);
    }

    static EwaldResult run_classic(const json& data, Terms terms) {
        const json& given = data["parameters"];
        return run(data, Parameters::spme({given["alpha"], given.value("cutoff", 1.0), given["grid"], given["order"]}),
                   terms);
    }

    /// The cases' own metric. Single precision uses its rounding tolerance where a case's tolerance is smaller.
    static void expect_close(const json& actual, const json& expected, double tolerance) {
        const json flat_actual = actual.flatten();
        const json flat_expected = expected.flatten();
        double max_difference = 0;
        double scale = 0;
        for (const auto& [key, value] : flat_expected.items()) {
            const double error = std::abs(flat_actual.at(key).get<double>() - value.get<double>());
            max_difference = std::isnan(error) ? HUGE_VAL : std::max(max_difference, error);
            scale = std::max(scale, std::abs(value.get<double>()));
        }
        EXPECT_LE(max_difference / scale, std::max(tolerance, is_single_precision() ? get_rounding_tolerance() : 0));
    }
};
INSTANTIATE_TEST_SUITE_P(, Published, testing::ValuesIn(all_targets()), target_name);

TEST_P(Published, ClassicParametersMatchOtherLibraries) {
    for (const std::string name :
         {"gromacs_spc_methanol_recip", "gromacs_spc_methanol_slab", "helpme_triclinic_potential",
          "helpme_triclinic_unequal_grid", "helpme_water2_cubic", "openmm_triclinic_8ions"}) {
        const json data = read_json("cases/" + name + ".json");
        const EwaldResult result = run_classic(data, data["quantity"] == "total_pme" ? Terms::All : Terms::Mesh);
        std::vector<Vector> gradients;
        gradients.reserve(result.forces.size());
        for (const Vector& force : result.forces) {
            gradients.push_back(-1 / data["charges"][gradients.size()].get<double>() * force);
        }
        const json actual{{"energy", result.energy + data.value("slab_term", 0.0)},
                          {"forces", result.forces},
                          {"virial", result.virial},
                          {"potential", result.potentials},
                          {"potential_gradient", gradients}};
        for (const auto& [quantity, expected] : data["expected"].items()) {
            SCOPED_TRACE(testing::Message() << name << ", " << quantity);
            expect_close(actual[quantity], expected, data["tolerance"][quantity]);
        }
        if (data.contains("numpy_forces")) expect_close(result.forces, data["numpy_forces"], 1e-6);
    }
}

TEST_P(Published, LennardJonesPme) {
    const json data = read_json("cases/openmm_ljpme_water2.json");
    const json& given = data["parameters"];
    System system =
        parse_system(data).with_charges(given["sqrt_c6"]).molecules_where([](const Vector&) { return true; });
    const double alpha = given["alpha"];
    const double cutoff = given["cutoff"];
    EwaldResult result =
        evaluate(system, Parameters::spme({alpha, cutoff, given["grid"], given["order"], Interaction::Dispersion}));

    // The engine's part: within the cutoff, its own 12-6 term in place of the geometric one, shifted to zero.
    const double x = std::pow(alpha * cutoff, 2);
    for (int i = 0; i < 3; ++i) {
        for (int j = 3; j < 6; ++j) {
            const Vector r = system.positions[i] - system.positions[j];
            const double sigma = (given["sigma"][i].get<double>() + given["sigma"][j].get<double>()) / 2;
            const double epsilon = 4 * std::sqrt(given["epsilon"][i].get<double>() * given["epsilon"][j].get<double>());
            const double c12 = epsilon * std::pow(sigma, 12);
            const double geometric = system.charges[i] * system.charges[j];
            const double c6 = epsilon * std::pow(sigma, 6) - geometric;
            const auto compute_correction = [&](double at) { return c12 / std::pow(at, 12) - c6 / std::pow(at, 6); };
            result.energy += compute_correction(length(r)) - compute_correction(cutoff) +
                             geometric * std::exp(-x) * (1 + x + x * x / 2) / std::pow(cutoff, 6);
            const Vector force = (12 * c12 / std::pow(length(r), 14) - 6 * c6 / std::pow(length(r), 8)) * r;
            result.forces[i] = result.forces[i] + force;
            result.forces[j] = result.forces[j] - force;
        }
    }
    expect_close(result.energy, data["expected"]["energy"], data["tolerance"]["energy"]);
    expect_close(result.forces, data["expected"]["forces"], data["tolerance"]["forces"]);
}

TEST_P(Published, ConvergedCrystals) {
    for (const std::string name : {"openmm_nacl_crystal", "torchpme_madelung_fluorite",
                                   "torchpme_madelung_nacl_primitive", "torchpme_wigner_sc"}) {
        SCOPED_TRACE(name);
        const json data = read_json("cases/" + name + ".json");
        const EwaldResult result =
            run(data, choose(parse_system(data), {.tolerance = is_single_precision() ? 1e-5 : 1e-12}), Terms::All);
        expect_close(result.energy, data["expected"]["energy"], data["tolerance"]["energy"]);
        expect_close(result.energy, data["numpy_converged"]["energy"], 1e-11);
    }
}

TEST_P(Published, NistWater) {
    const json data = read_json("nist/reference.json");
    for (const json& configuration : data["configurations"]) {
        std::ifstream file(get_reference_directory() / "nist" / configuration["file"].get<std::string>());
        Vector edges{};
        int molecules = 0;
        file >> edges[0] >> edges[1] >> edges[2] >> molecules;
        System in_angstrom{.cell = diagonal(edges[0], edges[1], edges[2])};
        for (int atom = 0; atom < 3 * molecules; ++atom) {
            int number = 0;
            Vector r{};
            std::string element;
            file >> number >> r[0] >> r[1] >> r[2] >> element;
            in_angstrom.add(r, data["charges"][element]);
        }
        in_angstrom = in_angstrom.molecules_where([](const Vector&) { return true; });

        const System system = in_angstrom.deformed(cubic(0.1));
        const EwaldResult converged = evaluate(system, is_single_precision() ? 1e-5 : 1e-9);
        EwaldResult expected = converged;
        expected.energy = configuration["numpy_converged_total_kJ_mol"];
        expected.virial = configuration["numpy_converged_virial_kJ_mol"];
        EXPECT_LE(measure_max_error(system, converged, expected), is_single_precision() ? 1e-5 : 1e-9);

        // NIST's own sums, term by term, in its units of kelvin and angstrom.
        PlanOptions in_kelvin = options(in_angstrom);
        in_kelvin.coulomb_constant = data["constants"]["coulomb_K_A"];
        const Parameters nist = Parameters::spme({configuration["alpha_per_A"], configuration["cutoff_A"], {8, 8, 8}});
        const TermEnergies terms = Plan(Cell(in_angstrom.cell), nist, in_kelvin).compute(in_angstrom.atoms()).terms;
        // Single precision may put a pair that is within rounding of the cutoff on either side of it.
        const double cutoff = nist.split.cutoff;
        const double one_pair = in_kelvin.coulomb_constant * 0.72 * std::erfc(nist.split.alpha * cutoff) / cutoff;
        for (const auto& [name, energy, cutoff_uncertainty] :
             {std::tuple{"E_real", terms.pairs, is_single_precision() ? one_pair : 0},
              {"E_self", terms.self, 0},
              {"E_intra", terms.exclusions, 0}}) {
            expect_close(energy, configuration["published_K"][name], 5e-6 + std::abs(cutoff_uncertainty / energy));
            expect_close(energy, configuration["numpy_K"][name], 1e-11 + std::abs(cutoff_uncertainty / energy));
        }
    }
}

}  // namespace
}  // namespace ewaldine::test
