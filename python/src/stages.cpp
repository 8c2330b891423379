#include "bindings.hpp"

namespace ewaldine::python {

namespace {

using namespace nb::literals;

/// A dense array with the shape and the size of element of one of the plan's grids.
template <class Array>
GridView to_grid(const Stages& stages, bool fourier, const Array& array) {
    GridView grid = stages.grid(fourier ? GridKind::Fourier : GridKind::Real);
    const std::size_t bytes = (grid.precision == Precision::Single ? 4 : 8) * (fourier ? 2 : 1);
    const auto code = fourier ? nb::dlpack::dtype_code::Complex : nb::dlpack::dtype_code::Float;
    if (array.itemsize() != bytes || array.dtype().code != static_cast<std::uint8_t>(code)) {
        throw nb::type_error("the array does not have the grid's type");
    }
    for (int a = 0; a < 3; ++a) grid.shape[a] = static_cast<int>(array.shape(a));
    grid.data = const_cast<void*>(static_cast<const void*>(array.data()));
    grid.strides = {std::ptrdiff_t{grid.shape[1]} * grid.shape[2], grid.shape[2]};
    grid.device = get_device(array);
    return grid;
}

}  // namespace

void bind_stages(nb::module_& module) {
    nb::class_<Stages>(module, "Stages")
        .def(nb::init<Plan&, int>(), nb::keep_alive<1, 2>())
        .def("window_weights",
             [](const Stages& stages, const Input& positions, const Charges& charges) {
                 const auto [first, weights, slopes] = stages.window_weights(AtomViews(positions, charges).get());
                 const auto copy = []<class T>(const std::vector<T>& values) {
                     return nb::ndarray<nb::numpy, const T>(values.data(), {values.size()}).cast(nb::rv_policy::copy);
                 };
                 return nb::make_tuple(copy(first), copy(weights), copy(slopes));
             })
        .def("spread", [](Stages& stages, const Input& positions,
                          const Charges& charges) { stages.spread(AtomViews(positions, charges).get()); })
        .def("forward_fft", &Stages::forward_fft)
        .def("solve", [](Stages& stages) { stages.solve(true, true); })
        .def("inverse_fft", &Stages::inverse_fft)
        .def(
            "gather",
            [](Stages& stages, const std::optional<Output>& forces, const std::optional<Output>& potentials,
               bool accumulate,
               double weight) { stages.gather(to_view(forces), to_view(potentials), accumulate, weight); },
            "forces"_a.none(), "potentials"_a.none(), "accumulate"_a, "weight"_a)
        .def(
            "read",
            [](Stages& stages, bool fourier, const nb::ndarray<nb::ndim<3>, nb::c_contig>& array) {
                stages.read(to_grid(stages, fourier, array));
            },
            "fourier"_a, "array"_a.noconvert())
        .def("write", [](Stages& stages, bool fourier, const nb::ndarray<nb::ro, nb::ndim<3>, nb::c_contig>& array) {
            stages.write(to_grid(stages, fourier, array));
        });
}

}  // namespace ewaldine::python
