#include "plan/array_checks.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/access.hpp"
#include "core/fail.hpp"

namespace ewaldine {
namespace {

/// In elements. No address space is larger, and byte offsets stay within 64 bits.
constexpr std::ptrdiff_t kMaxComponentStride = std::ptrdiff_t{1} << 54;

bool is_empty(const NamedArray& array) { return array.view.data == nullptr || array.view.count == 0; }

void check_stride_limits(const NamedArray& array) {
    const auto check_limit = [&](const char* field, std::ptrdiff_t stride, std::ptrdiff_t limit) {
        if (stride < -limit || stride > limit)
            fail(ErrorCode::LimitExceeded, "the ", array.name, " have a ", field, " of ", stride, ", and the limit is ",
                 limit);
    };
    if (array.view.count > 1) check_limit("stride", array.view.stride, kMaxStride);
    if (array.components > 1) check_limit("component_stride", array.view.component_stride, kMaxComponentStride);
}

/// Rows k apart share an address if k * stride equals a multiple of component_stride below `components`.
void check_rows_are_disjoint(const NamedArray& array) {
    if (array.view.count == 1 || array.components == 1) return;
    const auto row_count = static_cast<std::ptrdiff_t>(array.view.count);
    const std::ptrdiff_t stride = std::abs(array.view.stride);
    const std::ptrdiff_t component_stride = std::abs(array.view.component_stride);
    if (stride == 0 || component_stride == 0 || stride >= array.components * component_stride) return;
    for (std::ptrdiff_t offset = component_stride; offset < array.components * component_stride;
         offset += component_stride) {
        require(offset >= row_count * stride || offset % stride != 0, "the array of ", array.name,
                " overlaps itself: it has ", row_count, " rows of ", array.components,
                " components, stride = ", array.view.stride, " and component_stride = ", array.view.component_stride,
                "; a structure of arrays has stride = 1 and component_stride >= ", row_count);
    }
}

/// `count` disjoint intervals of `size` bytes. The lowest starts at address `first`, and `step` is positive.
struct StridedIntervals {
    std::intptr_t first;
    std::ptrdiff_t size;
    std::ptrdiff_t step;
    std::ptrdiff_t count;

    [[nodiscard]] std::intptr_t get_end() const { return first + (count - 1) * step + size; }
};

/// Adjacent components merge into one interval for each row. Other components are separate sequences.
int count_sequences(const NamedArray& array) { return array.view.component_stride == 1 ? 1 : array.components; }

StridedIntervals get_sequence(const NamedArray& array, int index) {
    const ConstView& view = array.view;
    const std::ptrdiff_t bytes = get_element_bytes(view.precision);
    const std::ptrdiff_t size = view.component_stride == 1 ? array.components * bytes : bytes;
    const std::intptr_t first = reinterpret_cast<std::intptr_t>(view.data) + index * view.component_stride * bytes;
    if (view.count == 1 || view.stride == 0) return {first, size, size, 1};
    const auto count = static_cast<std::ptrdiff_t>(view.count);
    const std::ptrdiff_t step = view.stride * bytes;
    return {first + std::min<std::ptrdiff_t>((count - 1) * step, 0), size, std::abs(step), count};
}

/// Tests the intervals of one sequence that lie within the other's address range. Their offsets modulo the other's
/// step repeat with a period of step / gcd(steps), so equal steps take one iteration.
bool intersect(StridedIntervals a, StridedIntervals b) {
    if (a.step < b.step) std::swap(a, b);
    const std::ptrdiff_t first_index = a.first + a.size > b.first ? 0 : (b.first - a.first - a.size) / a.step + 1;
    const std::ptrdiff_t period = a.step == b.step ? 1 : b.step / std::gcd(a.step, b.step);
    for (std::ptrdiff_t index = first_index; index < std::min(a.count, first_index + period); ++index) {
        const std::intptr_t start = a.first + index * a.step;
        if (start >= b.get_end()) return false;
        if (start <= b.first) return true;
        const std::ptrdiff_t offset = (start - b.first) % b.step;
        if (offset < b.size || offset + a.size > b.step) return true;
    }
    return false;
}

bool intersect(const NamedArray& a, const NamedArray& b) {
    for (int i = 0; i < count_sequences(a); ++i) {
        for (int j = 0; j < count_sequences(b); ++j) {
            if (intersect(get_sequence(a, i), get_sequence(b, j))) return true;
        }
    }
    return false;
}

}  // namespace

void check_input_layout(const NamedArray& input) {
    if (is_empty(input)) return;
    check_stride_limits(input);
    check_rows_are_disjoint(input);
}

void AliasChecker::add_output(const NamedArray& output) {
    if (is_empty(output)) return;
    check_input_layout(output);
    require(output.view.count == 1 || output.view.stride != 0, "the ", output.name, " have a stride of zero");
    require(output.components == 1 || output.view.component_stride != 0, "the ", output.name,
            " have a component_stride of zero");
    const AddressRange range = get_address_range(output);
    check_disjoint_from_outputs(output, range);
    outputs_.at(output_count_) = output;
    output_ranges_[output_count_++] = range;
}

void AliasChecker::check_input(const NamedArray& input) const {
    if (is_empty(input)) return;
    check_input_layout(input);
    check_disjoint_from_outputs(input, get_address_range(input));
}

AliasChecker::AddressRange AliasChecker::get_address_range(const NamedArray& array) {
    const StridedIntervals first = get_sequence(array, 0);
    const StridedIntervals last = get_sequence(array, count_sequences(array) - 1);
    return {std::min(first.first, last.first), std::max(first.get_end(), last.get_end())};
}

// Host and device memory share one virtual address space, so the views' devices do not matter.
void AliasChecker::check_disjoint_from_outputs(const NamedArray& array, const AddressRange& range) const {
    for (int k = 0; k < output_count_; ++k) {
        if (range.end <= output_ranges_[k].begin || output_ranges_[k].end <= range.begin) continue;
        require(!intersect(array, outputs_[k]), "the ", outputs_[k].name, " overlap the ", array.name,
                " in memory; an output must not share an element with any other array of the call");
    }
}

}  // namespace ewaldine
