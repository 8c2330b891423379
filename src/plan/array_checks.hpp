// Validation of the memory layout of the caller's arrays: stride limits, self-overlap and aliasing.
#pragma once

#include <array>
#include <cstdint>

#include "ewaldine/view.hpp"

namespace ewaldine {

struct NamedArray {
    const char* name;  ///< A plural noun, for error messages.
    ConstView view;
    int components = 1;
};

/// Throws if a stride exceeds its limit, or if nonzero strides map two components to one address.
/// A zero stride broadcasts a value, and is valid in an input.
void check_input_layout(const NamedArray& input);

/// Rejects a call in which an output shares a byte with itself, another output or an input. The test is exact, so
/// arrays may be interleaved. It allocates nothing, and ignores arrays that are absent or empty.
class AliasChecker {
public:
    /// Throws if the layout of `output` is invalid, or if it overlaps an output that was added earlier.
    void add_output(const NamedArray& output);
    /// Throws if the layout of `input` is invalid, or if it overlaps an output. Call it after every `add_output`.
    void check_input(const NamedArray& input) const;

private:
    /// The addresses from an array's lowest byte to one past its highest.
    struct AddressRange {
        std::intptr_t begin;
        std::intptr_t end;
    };

    static AddressRange get_address_range(const NamedArray& array);
    void check_disjoint_from_outputs(const NamedArray& array, const AddressRange& range) const;

    static constexpr int kMaxOutputs = 9;
    int output_count_ = 0;
    std::array<NamedArray, kMaxOutputs> outputs_{};
    std::array<AddressRange, kMaxOutputs> output_ranges_{};
};

}  // namespace ewaldine
