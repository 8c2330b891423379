#pragma once

#include <stdexcept>
#include <string>

#include "ewaldine/export.h"

namespace ewaldine {

enum class ErrorCode {
    InvalidInput,   ///< An argument is wrong: NaN, a flat cell, an exclusion out of range, coincident charges.
    LimitExceeded,  ///< The job is past a stated limit, or the tolerance is out of reach.
    OutOfMemory,    ///< Host or device memory ran out.
    NoDevice,       ///< The device does not exist, or the library was built without it.
    DeviceFailure,  ///< CUDA reported an error.
    Communication,  ///< A message between ranks failed. They cannot go on.
};

/// Every failure is an Error whose message names the cause. A plan that throws one stays usable.
class EWALDINE_API Error : public std::runtime_error {
public:
    Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
    [[nodiscard]] ErrorCode code() const noexcept { return code_; }

private:
    ErrorCode code_;
};

}  // namespace ewaldine
