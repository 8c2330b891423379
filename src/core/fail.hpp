// Building messages and throwing errors. The formatting is out of line, since it is slow to compile at each call.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

#include "ewaldine/error.hpp"

namespace ewaldine {

/// Text or a number in a message. Text is not copied, so it must outlive the part.
struct MessagePart {
    MessagePart(const std::convertible_to<std::string_view> auto& text) : value(std::string_view(text)) {}
    MessagePart(std::signed_integral auto number) : value(static_cast<long long>(number)) {}
    MessagePart(std::unsigned_integral auto number) : value(static_cast<unsigned long long>(number)) {}
    MessagePart(std::floating_point auto number) : value(static_cast<double>(number)) {}
    MessagePart(char character) = delete;

    std::variant<std::string_view, long long, unsigned long long, double> value;
};

/// Numbers are formatted in the C locale, and floating-point ones with six significant digits.
std::string format_message(std::initializer_list<MessagePart> parts);

[[noreturn, gnu::cold]] void throw_error(ErrorCode code, std::initializer_list<MessagePart> parts);

/// Joins text and numbers into a string.
template <class... Parts>
std::string concatenate(const Parts&... parts) {
    return format_message({parts...});
}

/// Throws an Error whose message is the concatenation of `parts`.
template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
    throw_error(code, {parts...});
}

/// Throws InvalidInput if `condition` is false. The caller evaluates `parts` in either case.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
    if (!condition) fail(ErrorCode::InvalidInput, parts...);
}

/// Throws LimitExceeded if `count` exceeds `limit`. `noun` is the plural name of what is counted.
inline void check_count(std::size_t count, std::size_t limit, const char* noun) {
    if (count > limit) fail(ErrorCode::LimitExceeded, count, " ", noun, " are too many: the limit is ", limit);
}

}  // namespace ewaldine
