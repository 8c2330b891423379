#pragma once

#include "c_api/convert.hpp"

namespace ewaldine::c_api {

/// Stores `message` for ewaldine_last_error on this thread, and returns `status`. If it is inlined, GCC 16.2 at -O1
/// looks up the thread's buffer on entry to the handlers, and overwrites the registers that hold the exception.
[[gnu::noinline]] ewaldine_status record_error(ewaldine_status status, const char* message);

/// Runs `action`, and translates any exception into a status code.
template <class Action>
ewaldine_status translate_exceptions(const Action& action) noexcept {
    try {
        action();
        return EWALDINE_OK;
    } catch (const Error& error) {
        return record_error(to_c(error.code()), error.what());
    } catch (const std::bad_alloc&) {
        return record_error(EWALDINE_OUT_OF_MEMORY, "out of host memory");
    } catch (const std::exception& error) {
        return record_error(EWALDINE_INTERNAL_ERROR, error.what());
    }
}

}  // namespace ewaldine::c_api
