// Parameters cross the boundary as the fields of the package's dataclass.
#pragma once

#include "bindings.hpp"

namespace ewaldine::python {

Interaction to_interaction(const std::string& name);
std::optional<SplitKind> to_optional_split(const std::optional<std::string>& name);
Parameters from_python(nb::handle parameters);
nb::dict to_python(const Parameters& parameters);

/// Open where the parameters' slab is.
Cell cell_for(const Matrix& vectors, const Parameters& parameters);

}  // namespace ewaldine::python
