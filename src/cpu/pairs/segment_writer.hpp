#pragma once

#include <algorithm>
#include <utility>

#include "cpu/pairs/list_page.hpp"

namespace ewaldine::cpu {

/// Collects the entries of one segment at a time, and packs the segments into pages.
class SegmentWriter {
public:
    static constexpr int kMaxEntries = 1536;
    static constexpr std::uint32_t kFullMask = (1U << kClusterSize) - 1;

    /// Padding refers to the neighbour `padding_index`, with every pair omitted.
    SegmentWriter(PageSink& sink, int lane_count, int padding_index)
        : sink_(sink), lane_count_(lane_count), padding_entry_(kEntryScale * padding_index) {}

    [[nodiscard]] int get_entry_count() const { return plain_count_ + masked_count_; }

    /// The caller writes entries that need no mask from here on, and passes their end to `set_plain_end`.
    [[nodiscard]] std::uint32_t* get_plain_end() { return plain_entries_.data() + plain_count_; }
    void set_plain_end(const std::uint32_t* end) { plain_count_ = static_cast<int>(end - plain_entries_.data()); }

    void add_masked_entry(int index, std::uint32_t mask) {
        masked_entries_[masked_count_] = kEntryScale * index;
        masks_[masked_count_++] = mask;
    }

    /// Moves the entries into a page, as one segment.
    void flush_segment(int first_index, int atom_count, const Int3& image) {
        if (get_entry_count() == 0) return;
        while ((get_entry_count() & (lane_count_ - 1)) != 0) {
            masked_entries_[masked_count_] = padding_entry_;
            masks_[masked_count_++] = kFullMask;
        }
        const Segment segment{first_index, atom_count, image, get_entry_count(),
                              (masked_count_ + lane_count_ - 1) & -lane_count_};
        const int size = ListPage::kHeaderSize + segment.entry_count + segment.mask_count;
        if (page_ != nullptr && page_->size + size > ListPage::kCapacity) flush_page();
        if (page_ == nullptr) {
            page_ = &sink_.acquire_page();
            page_->size = 0;
        }
        std::uint32_t* word = &page_->words[page_->size];
        std::memcpy(word, &segment, sizeof segment);
        word = std::copy_n(plain_entries_.data(), plain_count_, word + ListPage::kHeaderSize);
        word = std::copy_n(masked_entries_.data(), masked_count_, word);
        word = std::fill_n(word, segment.mask_count - masked_count_, 0);
        std::copy_n(masks_.data(), masked_count_, word);
        page_->size += size;
        plain_count_ = masked_count_ = 0;
    }

    void flush_page() {
        if (page_ != nullptr) sink_.consume_page(*std::exchange(page_, nullptr));
    }

private:
    static constexpr int kMaxLanes = 16;
    using Row = std::array<std::uint32_t, kMaxEntries + kMaxLanes>;
    static_assert(ListPage::kHeaderSize + 2 * std::tuple_size_v<Row> <= ListPage::kCapacity);

    Row plain_entries_;
    int plain_count_ = 0;
    Row masked_entries_;
    Row masks_;
    int masked_count_ = 0;
    PageSink& sink_;
    ListPage* page_ = nullptr;
    int lane_count_;
    std::uint32_t padding_entry_;
};

}  // namespace ewaldine::cpu
