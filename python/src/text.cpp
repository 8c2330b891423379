// Large arrays as text, which Python formats several times more slowly.
#include <charconv>

#include "bindings.hpp"

namespace ewaldine::python {

namespace {

using Table = nb::ndarray<const double, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

/// Each row starts a line. Numbers are as from printf's %{width}.{decimals}e.
nb::bytes to_text(const Table& table, std::size_t per_line, std::uint8_t width, std::uint8_t decimals) {
    std::string text;
    call_without_gil([&] {
        std::array<char, 300> number{};
        for (std::size_t row = 0; row < table.shape(0); ++row) {
            for (std::size_t column = 0, on_line = 0; column < table.shape(1); ++column) {
                const char* end = std::to_chars(number.begin(), number.end(), table(row, column),
                                                std::chars_format::scientific, decimals)
                                      .ptr;
                const std::size_t length = end - number.data();
                if (length < width) text.append(width - length, ' ');
                text.append(number.data(), length);
                if (++on_line == per_line || column + 1 == table.shape(1)) on_line = 0;
                text.push_back(on_line == 0 ? '\n' : ' ');
            }
        }
    });
    return nb::bytes(text.data(), text.size());
}

}  // namespace

void bind_text(nb::module_& module) { module.def("to_text", to_text); }

}  // namespace ewaldine::python
