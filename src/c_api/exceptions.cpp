#include "c_api/exceptions.hpp"

#include <array>
#include <cstdio>

namespace {
// A fixed buffer, because the error may be an allocation failure.
thread_local std::array<char, 512> last_error{};
}  // namespace

ewaldine_status ewaldine::c_api::record_error(ewaldine_status status, const char* message) {
    std::snprintf(last_error.data(), last_error.size(), "%s", message);
    return status;
}

const char* ewaldine_last_error() { return last_error.data(); }
