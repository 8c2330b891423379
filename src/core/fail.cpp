#include "core/fail.hpp"

#include <locale>
#include <sstream>

namespace ewaldine {

std::string format_message(std::initializer_list<MessagePart> parts) {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    for (const MessagePart& part : parts) std::visit([&](auto value) { text << value; }, part.value);
    return text.str();
}

void throw_error(ErrorCode code, std::initializer_list<MessagePart> parts) { throw Error(code, format_message(parts)); }

}  // namespace ewaldine
