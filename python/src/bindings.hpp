// Shared helpers of the bindings. The Python package validates shapes and types.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "ewaldine/ewaldine.hpp"

namespace ewaldine::python {

namespace nb = nanobind;

using Input = nb::ndarray<nb::ro>;
using Output = nb::ndarray<>;

template <class Array>
Device get_device(const Array& array) {
    return array.device_type() == nb::device::cuda::value ? Device::cuda(array.device_id()) : Device::cpu();
}

/// Of shape (N,), (N, 3) or (N, 9), and float32 or float64.
template <class Array>
auto to_view(const Array& array) {
    const bool is_single = array.dtype() == nb::dtype<float>();
    if (!is_single && array.dtype() != nb::dtype<double>()) throw nb::type_error("arrays must be float32 or float64");
    return BasicView<std::remove_pointer_t<decltype(array.data())>>{array.data(),
                                                                    array.shape(0),
                                                                    array.stride(0),
                                                                    array.ndim() > 1 ? array.stride(1) : 1,
                                                                    is_single ? Precision::Single : Precision::Double,
                                                                    get_device(array)};
}

template <class Array>
auto to_view(const std::optional<Array>& array) {
    return array ? to_view(*array) : decltype(to_view(*array)){};
}

/// One array, or the states as its rows or as a list.
using Charges = std::variant<Input, std::vector<Input>>;
using Periodic = std::array<bool, 3>;

/// Non-owning views of the positions and charges. It stores the per-state views that `Atoms` points to.
class AtomViews {
public:
    AtomViews(const Input& positions, const Charges& charges) : positions_(to_view(positions)) {
        const auto* array = std::get_if<Input>(&charges);
        if (array == nullptr) {
            for (const Input& state : std::get<std::vector<Input>>(charges)) states_.push_back(to_view(state));
        } else if (array->ndim() == 1) {
            charges_ = to_view(*array);
        } else {
            const ConstView rows = to_view(*array);
            for (std::ptrdiff_t k = 0; std::cmp_less(k, rows.count); ++k) {
                const std::ptrdiff_t offset = k * rows.stride * static_cast<std::ptrdiff_t>(array->itemsize());
                states_.push_back({static_cast<const std::byte*>(rows.data) + offset, array->shape(1),
                                   rows.component_stride, 1, rows.precision, rows.device});
            }
        }
    }

    [[nodiscard]] Atoms get() const { return {positions_, charges_, states_}; }

private:
    ConstView positions_;
    ConstView charges_;
    std::vector<ConstView> states_;
};

inline Precision to_precision(const std::string& name) {
    if (name == "single") return Precision::Single;
    if (name == "double") return Precision::Double;
    throw Error(ErrorCode::InvalidInput, "the precision must be 'single' or 'double', not '" + name + "'");
}

using Pairs = nb::ndarray<const std::int32_t, nb::shape<-1, 2>, nb::device::cpu>;
using PairValues = nb::ndarray<const double, nb::shape<-1>, nb::device::cpu>;
template <class T>
using DenseArray = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// A Lennard-Jones term, and references to the arrays that it points to.
struct LennardJonesArrays {
    LennardJones options;  ///< Its spans are empty.
    DenseArray<double> sigma;
    DenseArray<double> epsilon;
    DenseArray<std::int32_t> types;
    DenseArray<double> c6;
    DenseArray<double> c12;
    std::vector<ListedPair> listed_pairs;
};

/// The result points into `arrays`.
std::optional<LennardJones> to_lennard_jones(const std::optional<LennardJonesArrays>& arrays);

/// The options that a plan is made with, and the arrays that they point to.
struct Setup {
    PlanOptions options;
    std::vector<Exclusion> exclusions;
    std::optional<LennardJonesArrays> lennard_jones;

    [[nodiscard]] PlanOptions get() const {
        PlanOptions with_arrays = options;
        with_arrays.exclusions = exclusions;
        with_arrays.lennard_jones = to_lennard_jones(lennard_jones);
        return with_arrays;
    }
};

using OutputArrays = std::array<std::optional<Output>, 8>;

inline Request to_request(const OutputArrays& outputs, bool accumulate, bool energy, bool virial, unsigned terms,
                          const std::vector<double>& weights) {
    const auto& [forces, potentials, atom_energies, atom_virials, probe_potentials, probe_fields, grid,
                 state_energies] = outputs;
    return {.forces = to_view(forces),
            .potentials = to_view(potentials),
            .accumulate = accumulate,
            .energy = energy,
            .virial = virial,
            .terms = Terms{terms},
            .states = {weights, to_view(state_energies)},
            .probes = {{}, to_view(probe_potentials), to_view(probe_fields)},
            .potential_grid = {{}, to_view(grid)},
            .atom_energies = to_view(atom_energies),
            .atom_virials = to_view(atom_virials)};
}

/// The energy, the five Coulomb and three Lennard-Jones terms, and the virial.
inline nb::tuple to_python(const Result& result) {
    const auto& [mesh, pairs, self, exclusions, background] = result.terms;
    const auto& [within_cutoff, listed, long_range] = result.lennard_jones;
    return nb::make_tuple(result.energy,
                          nb::make_tuple(mesh, pairs, self, exclusions, background, within_cutoff, listed, long_range),
                          result.virial);
}

/// The members in their order.
inline nb::tuple to_python(const Statistics& statistics) {
    const auto& [atoms, pairs, spread, convolve, gather, lennard_jones] = statistics.seconds;
    return nb::make_tuple(nb::make_tuple(atoms, pairs, spread, convolve, gather, lennard_jones), statistics.sorts,
                          statistics.device_bytes, statistics.estimated_error, statistics.list_builds,
                          statistics.lennard_jones_list_builds);
}

/// Runs `action` with the GIL released.
template <class Action>
auto call_without_gil(const Action& action) {
    const nb::gil_scoped_release release;
    return action();
}

void bind_parameters(nb::module_& module);
void bind_batch(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_lennard_jones(nb::module_& module);
void bind_plan(nb::module_& module);
void bind_stages(nb::module_& module);
void bind_text(nb::module_& module);
void bind_tune(nb::module_& module);

}  // namespace ewaldine::python
