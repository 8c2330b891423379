#include "core/exclusion_list.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/counting_sort.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"

namespace ewaldine {

std::vector<Exclusion> canonicalize_exclusions(std::span<const Exclusion> exclusions) {
    check_count(exclusions.size(), kMaxExclusions, "exclusions");
    std::vector<Exclusion> pairs;
    pairs.reserve(exclusions.size());
    for (const auto& [i, j, scale] : exclusions) {
        require(i >= 0 && j >= 0, "the exclusion (", i, ", ", j, ") is out of range: atoms are numbered from 0");
        require(i != j, "the exclusion (", i, ", ", j, ") pairs an atom with itself");
        require(std::isfinite(scale), "the scale of the exclusion (", i, ", ", j, ") is not finite: scale = ", scale);
        pairs.push_back({std::min(i, j), std::max(i, j), scale});
    }
    const auto atoms = [](const Exclusion& pair) { return std::pair(pair.i, pair.j); };
    if (!std::ranges::is_sorted(pairs, {}, atoms)) std::ranges::sort(pairs, {}, atoms);
    const auto duplicates = std::ranges::unique(pairs, [&](const Exclusion& a, const Exclusion& b) {
        if (atoms(a) != atoms(b)) return false;
        require(a.scale == b.scale, "the exclusion (", a.i, ", ", a.j, ") is listed with two scales, ", a.scale,
                " and ", b.scale);
        return true;
    });
    pairs.erase(duplicates.begin(), pairs.end());
    return pairs;
}

void check_exclusion_indices(std::span<const Exclusion> exclusions, std::size_t atom_count) {
    check_count(exclusions.size(), kMaxExclusions, "exclusions");
    for (const auto& [i, j, scale] : exclusions) {
        require(std::cmp_less(std::max(i, j), atom_count), "the exclusion (", i, ", ", j,
                ") is out of range: there are ", atom_count, " atoms, numbered from 0");
    }
}

ExclusionList::ExclusionList(std::span<const Exclusion> canonical) : partners(2 * canonical.size()) {
    if (canonical.empty()) return;
    if (std::ranges::any_of(canonical, [](const Exclusion& pair) { return pair.scale != 0; })) {
        scales.resize(partners.size());
    }
    const int atom_count = std::ranges::max(canonical, {}, &Exclusion::j).j + 1;
    starts.resize(atom_count + 1);
    counting_sort(starts.data(), atom_count, 0, [&](const auto& visit) {
        for (const auto& [i, j, scale] : canonical) {
            for (const auto& [atom, partner] : {std::pair(i, j), std::pair(j, i)}) {
                visit(atom, [&](int entry) {
                    partners[entry] = partner;
                    if (!scales.empty()) scales[entry] = scale;
                });
            }
        }
    });
}

}  // namespace ewaldine
