#include "backend/lennard_jones_model.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "backend/tail_correction.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"

namespace ewaldine {

namespace {

/// Per-atom parameters with up to this many distinct values become a table, which takes fewer instructions than
/// mixing and still fits a first-level cache.
constexpr int kMaxDerivedTypes = 48;

void validate_options(const LennardJones& parameters) {
    const double cutoff = parameters.cutoff;
    require(cutoff >= 1 / kMaxLennardJonesCutoff && cutoff <= kMaxLennardJonesCutoff,
            "lennard_jones.cutoff must be from ", 1 / kMaxLennardJonesCutoff, " to ", kMaxLennardJonesCutoff, ", not ",
            cutoff);
    const auto require_enum = [](const char* name, auto value, auto last) {
        require(static_cast<unsigned>(value) <= static_cast<unsigned>(last), "lennard_jones.", name,
                " must be from 0 to ", static_cast<int>(last), ", not ", static_cast<int>(value));
    };
    require_enum("mixing", parameters.mixing, Mixing::Geometric);
    require_enum("modifier", parameters.modifier, Modifier::ForceSwitch);
    require_enum("long_range", parameters.long_range, LongRange::Mesh);

    const bool has_switch = parameters.modifier >= Modifier::PotentialSwitch;
    require(!has_switch || (parameters.switch_distance > 0 && parameters.switch_distance < cutoff),
            "lennard_jones.switch_distance must be positive and less than cutoff = ", cutoff, ", not ",
            parameters.switch_distance);
    require(has_switch || parameters.switch_distance == 0,
            "lennard_jones.switch_distance = ", parameters.switch_distance,
            " needs the potential switch or the force switch as the modifier");
    const bool has_mesh = parameters.long_range == LongRange::Mesh;
    require(!has_mesh || !has_switch,
            "lennard_jones.long_range = mesh takes no switch; the modifier must be none or the potential shift");
    if (!parameters.mesh_parameters) return;
    require(has_mesh, "lennard_jones.mesh_parameters need long_range = mesh");
    parameters.mesh_parameters->validate();
    const Split& split = parameters.mesh_parameters->split;
    require(split.interaction == Interaction::Dispersion,
            "lennard_jones.mesh_parameters must have interaction = dispersion, not Coulomb");
    require(split.cutoff == cutoff,
            "the cutoff of lennard_jones.mesh_parameters must be lennard_jones.cutoff = ", cutoff, ", not ",
            split.cutoff);
}

/// In units of the cutoff.
LennardJonesCoefficients<double> scale_coefficients(double c6, double c12, double cutoff) {
    const double inverse6 = 1 / square(cube(cutoff));
    return {c6 * inverse6, c12 * inverse6 * inverse6};
}

void read_table(LennardJonesModel& model, const LennardJones& parameters) {
    const std::size_t size = parameters.c6.size();
    const auto type_count = static_cast<std::size_t>(std::lround(std::sqrt(size)));
    require(size == parameters.c12.size() && size == type_count * type_count,
            "lennard_jones.c6 and c12 must be square matrices of one size, but they have ", size, " and ",
            parameters.c12.size(), " elements");
    check_count(type_count, kMaxLennardJonesTypes, "Lennard-Jones types");
    for (const auto& [name, matrix] : {std::pair("c6", parameters.c6), std::pair("c12", parameters.c12)}) {
        for (std::size_t k = 0; k < size; ++k) {
            const auto [a, b] = std::pair(k / type_count, k % type_count);
            const double transposed = matrix[b * type_count + a];
            require(std::isfinite(matrix[k]), "lennard_jones.", name, "[", a, ", ", b, "] must be finite, not ",
                    matrix[k]);
            // A table that was computed in single precision is symmetric only to its rounding.
            require(b > a || std::abs(matrix[k] - transposed) <= 1e-6 * std::abs(transposed), "lennard_jones.", name,
                    " must be symmetric, but [", a, ", ", b, "] is ", matrix[k], " and [", b, ", ", a, "] is ",
                    transposed);
        }
    }
    for (std::size_t k = 0; k < size; ++k) {
        const std::size_t transposed = k % type_count * type_count + k / type_count;
        model.table.push_back(scale_coefficients((parameters.c6[k] + parameters.c6[transposed]) / 2,
                                                 (parameters.c12[k] + parameters.c12[transposed]) / 2, model.cutoff));
    }
    model.type_count = static_cast<int>(type_count);
    model.types.assign(parameters.types.begin(), parameters.types.end());
    for (int atom = 0; atom < model.atom_count; ++atom) {
        const int type = model.types[atom];
        require(type >= 0 && type < model.type_count, "lennard_jones.types[", atom, "] must be from 0 to ",
                model.type_count - 1, ", not ", type);
        const double c6 = model.table[type * (type_count + 1)].c6;
        require(c6 >= 0 || model.long_range != LongRange::Mesh, "lennard_jones.c6[", type, ", ", type,
                "] must be at least 0 with long_range = mesh, not ", parameters.c6[type * (type_count + 1)]);
        model.factors.push_back({std::sqrt(std::max(c6, 0.0)), 0});
    }
}

void read_atom_parameters(LennardJonesModel& model, const LennardJones& parameters) {
    require(parameters.sigma.size() == parameters.epsilon.size(), "lennard_jones.sigma has ", parameters.sigma.size(),
            " values, but epsilon has ", parameters.epsilon.size());
    const bool is_geometric = parameters.mixing == Mixing::Geometric;
    model.source = is_geometric ? CoefficientSource::Geometric : CoefficientSource::LorentzBerthelot;
    for (int atom = 0; atom < model.atom_count; ++atom) {
        for (const auto& [name, value] :
             {std::pair("sigma", parameters.sigma[atom]), std::pair("epsilon", parameters.epsilon[atom])}) {
            require(std::isfinite(value) && value >= 0, "lennard_jones.", name, "[", atom,
                    "] must be finite and at least 0, not ", value);
        }
        const double root_energy = 2 * std::sqrt(parameters.epsilon[atom]);
        const double sigma = root_energy == 0 ? 0 : parameters.sigma[atom] / model.cutoff;
        require(sigma <= kMaxSigmaOverCutoff, "lennard_jones.sigma[", atom, "] must be at most ", kMaxSigmaOverCutoff,
                " times cutoff = ", model.cutoff, ", not ", parameters.sigma[atom]);
        model.factors.push_back(is_geometric
                                    ? MixingFactors{root_energy * cube(sigma), root_energy * square(cube(sigma))}
                                    : MixingFactors{sigma / 2, root_energy});
    }
}

/// Replaces mixing with a table, if the atoms have few distinct parameters.
void derive_table(LennardJonesModel& model) {
    std::map<std::pair<double, double>, int> type_indices;
    std::vector<int> types;
    std::vector<int> first_atoms;
    for (const auto& [root_c6, root_c12] : model.factors) {
        const auto [entry, is_new] = type_indices.try_emplace({root_c6, root_c12}, first_atoms.size());
        if (is_new) first_atoms.push_back(static_cast<int>(types.size()));
        if (first_atoms.size() > kMaxDerivedTypes) return;
        types.push_back(entry->second);
    }
    for (const int i : first_atoms) {
        for (const int j : first_atoms) model.table.push_back(model.get_coefficients(i, j));
    }
    for (MixingFactors<double>& atom : model.factors) atom = {get_mesh_charge(model.source, atom), 0};
    model.source = CoefficientSource::Table;
    model.type_count = static_cast<int>(first_atoms.size());
    model.types = std::move(types);
}

void find_members(LennardJonesModel& model) {
    std::vector<std::uint8_t> has_term(model.type_count);
    for (std::size_t k = 0; k < model.table.size(); ++k)
        has_term[k / model.type_count] |= model.table[k].c6 != 0 || model.table[k].c12 != 0 ? 1 : 0;
    for (int atom = 0; atom < model.atom_count; ++atom) {
        const bool is_member = model.source == CoefficientSource::Table ? has_term[model.types[atom]] != 0
                                                                        : model.factors[atom].root_c12 != 0;
        model.member_flags.push_back(is_member ? 1 : 0);
        if (is_member) model.members.push_back(atom);
    }
}

/// Divides all coefficients by a power of four near the largest, whose square root is exact.
void normalise_energies(LennardJonesModel& model) {
    double largest = 0;
    const auto include = [&](const LennardJonesCoefficients<double>& pair) {
        largest = std::max({largest, std::abs(pair.c6), std::abs(pair.c12)});
    };
    std::ranges::for_each(model.table, include);
    for (const int atom : model.members) include(model.get_coefficients(atom, atom));
    require(std::isfinite(largest), "a Lennard-Jones coefficient overflows in units of cutoff = ", model.cutoff);
    if (!std::isnormal(largest)) return;
    const double root_unit = std::ldexp(1.0, std::ilogb(largest) / 2);
    model.energy_unit = square(root_unit);
    for (auto& [c6, c12] : model.table) {
        c6 /= model.energy_unit;
        c12 /= model.energy_unit;
    }
    for (auto& [root_c6, root_c12] : model.factors) {
        root_c6 /= model.source == CoefficientSource::LorentzBerthelot ? 1 : root_unit;
        root_c12 /= root_unit;
    }
}

void read_listed_pairs(LennardJonesModel& model, std::span<const ListedPair> given) {
    check_count(given.size(), kMaxExclusions, "listed pairs");
    std::vector<ListedPair> pairs;
    pairs.reserve(given.size());
    for (const auto& [i, j, c6, c12] : given) {
        require(std::min(i, j) >= 0 && std::max(i, j) < model.atom_count, "the listed pair (", i, ", ", j,
                ") is out of range: there are ", model.atom_count, " atoms, numbered from 0");
        require(i != j, "the listed pair (", i, ", ", j, ") pairs an atom with itself");
        require(std::isfinite(c6) && std::isfinite(c12), "the coefficients of the listed pair (", i, ", ", j,
                ") must be finite, not c6 = ", c6, " and c12 = ", c12);
        pairs.push_back({std::min(i, j), std::max(i, j), c6, c12});
    }
    std::ranges::sort(pairs, {}, [](const ListedPair& pair) { return std::pair(pair.i, pair.j); });

    // The scale of each entry carries its pair's index through the construction of the CSR list.
    std::vector<Exclusion> with_terms;
    for (std::size_t k = 0; k < pairs.size(); ++k) {
        const auto [i, j, c6, c12] = pairs[k];
        if (k > 0 && pairs[k - 1].i == i && pairs[k - 1].j == j) {
            require(pairs[k - 1].c6 == c6 && pairs[k - 1].c12 == c12, "the pair (", i, ", ", j,
                    ") is listed with two sets of coefficients: c6 = ", pairs[k - 1].c6, " and ", c6,
                    ", c12 = ", pairs[k - 1].c12, " and ", c12);
            continue;
        }
        model.listed_indices.push_back({i, j});
        if (c6 != 0 || c12 != 0) with_terms.push_back({i, j, static_cast<double>(k + 1)});
    }
    ListedPairList& list = model.listed_pairs;
    list.partners = ExclusionList(with_terms);
    for (const double number : std::exchange(list.partners.scales, {})) {
        const ListedPair& pair = pairs[static_cast<std::size_t>(number) - 1];
        list.coefficients.push_back(
            scale_coefficients(pair.c6 / model.energy_unit, pair.c12 / model.energy_unit, model.cutoff));
    }
}

}  // namespace

LennardJonesModel::LennardJonesModel(const LennardJones& parameters)
    : cutoff(parameters.cutoff),
      modifier(parameters.modifier),
      switch_start(parameters.switch_distance / cutoff),
      long_range(parameters.long_range),
      mesh_parameters(parameters.mesh_parameters) {
    validate_options(parameters);
    const bool has_table = !parameters.types.empty() || !parameters.c6.empty() || !parameters.c12.empty();
    require(!has_table || (parameters.sigma.empty() && parameters.epsilon.empty()),
            "lennard_jones takes either sigma and epsilon, or types with c6 and c12, but it has both");
    const std::size_t count = has_table ? parameters.types.size() : parameters.sigma.size();
    check_count(count, kMaxAtoms, "atoms");
    atom_count = static_cast<int>(count);
    if (has_table) {
        read_table(*this, parameters);
    } else {
        read_atom_parameters(*this, parameters);
        derive_table(*this);
    }
    find_members(*this);
    normalise_energies(*this);
    read_listed_pairs(*this, parameters.listed_pairs);
    if (long_range != LongRange::Tail) return;
    atom_tails = compute_atom_tails(*this);
    for (const TailCorrection& share : atom_tails) {
        tail = {tail.energy_integral + share.energy_integral, tail.virial_integral + share.virial_integral,
                tail.offset + share.offset};
    }
}

LennardJonesCoefficients<double> LennardJonesModel::get_coefficients(int i, int j) const {
    if (source != CoefficientSource::Table) return mix_coefficients(source, factors[i], factors[j]);
    return table[types[i] * type_count + types[j]];
}

std::vector<Exclusion> LennardJonesModel::select_exclusions(std::span<const Exclusion> exclusions) const {
    std::vector<Exclusion> selected;
    for (const std::span<const Exclusion> pairs : {exclusions, std::span<const Exclusion>(listed_indices)}) {
        for (const Exclusion& pair : pairs) {
            if (is_member(pair.i) && is_member(pair.j)) selected.push_back({pair.i, pair.j});
        }
    }
    return canonicalize_exclusions(selected);
}

template <class Real>
LennardJonesShape<Real> LennardJonesModel::make_shape(const RealSpaceSplit* mesh_split) const {
    LennardJonesShape<Real> shape{};
    const double width = 1 - switch_start;
    shape.form = mesh_split != nullptr                   ? LennardJonesForm::Mesh
                 : modifier == Modifier::PotentialSwitch ? LennardJonesForm::PotentialSwitch
                 : modifier == Modifier::ForceSwitch     ? LennardJonesForm::ForceSwitch
                                                         : LennardJonesForm::Plain;
    shape.switch_start = static_cast<Real>(switch_start);
    shape.inverse_switch_width = static_cast<Real>(1 / width);
    if (modifier == Modifier::PotentialShift) shape.shift = {1, 1};
    for (const auto& [power, member] :
         {std::pair(6, &LennardJonesCoefficients<Real>::c6), std::pair(12, &LennardJonesCoefficients<Real>::c12)}) {
        if (modifier != Modifier::ForceSwitch) break;
        const double quadratic = -power * (power + 4 - (power + 1) * switch_start) / square(width);
        const double cubic = power * (power + 3 - (power + 1) * switch_start) / cube(width);
        shape.quadratic.*member = static_cast<Real>(quadratic);
        shape.cubic.*member = static_cast<Real>(cubic);
        shape.shift.*member = static_cast<Real>(1 - cube(width) * (quadratic / 3 + cubic * width / 4));
    }
    if (mesh_split == nullptr) return shape;

    const double reach = mesh_split->reach / cutoff;
    const PairPolynomials<double>& unit = mesh_split->polynomials;
    shape.mesh_argument_scale = static_cast<Real>(2 / square(reach));
    shape.mesh.terms = unit.terms;
    for (int k = 0; k < unit.terms; ++k) {
        shape.mesh.potential[k] = static_cast<Real>(unit.potential[k] / square(cube(reach)));
        shape.mesh.force[k] = static_cast<Real>(unit.force[k] / square(square(square(reach))));
    }
    if (modifier == Modifier::PotentialShift)
        shape.mesh_shift = static_cast<Real>(mesh_split->long_range(square(cutoff)).value * square(cube(cutoff)));
    return shape;
}

template LennardJonesShape<float> LennardJonesModel::make_shape(const RealSpaceSplit*) const;
template LennardJonesShape<double> LennardJonesModel::make_shape(const RealSpaceSplit*) const;

}  // namespace ewaldine
