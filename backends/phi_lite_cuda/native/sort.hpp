// A stable radix sort of keys, with up to two columns that move with them. See kernels/sort.cu.
#pragma once

#include <array>

#include "arguments/scatter.cuh"
#include "index.hpp"

namespace phi::cuda {

// No GPU holds a sort of this many rows, and below it no size in bytes overflows.
constexpr int64_t kMaxSortedRows = int64_t{1} << 48;

inline Program sort_program() { return {"sort.cu"}; }

inline int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

// Its memory holds two arrays for the keys and for each column, the counts, and a table.
template <class Layout>
class Sort {
 public:
  using Key = typename Layout::Index;
  using Columns = std::array<Column, 2>;

  Sort(Launcher& gpu, LayoutKind layout_kind, int64_t size, int columns, int64_t table_size = 0)
      : gpu_(gpu),
        program_(sort_program().in(layout_kind)),
        size_(size),
        table_size_(table_size),
        columns_(columns),
        is_short_(size <= kFewTiles * kThreads * kShortTileKeys),
        tiles_(blocks_for(size, kThreads * (is_short_ ? kShortTileKeys : kLongTileKeys<Key>))),
        array_length_(round_up(std::min(size, INT64_MAX / 128), 128 / sizeof(Key))),
        counts_length_(std::min(has_few_tiles() ? tiles_ * passes_for(8 * sizeof(Key)) : tiles_ + 1,
                                INT64_MAX >> 16)
                       << kMaxDigitBits) {}

  // Returns the size of the memory that `use` needs, which is a multiple of 16.
  int64_t bytes() const {
    const int64_t table_length = round_up(std::min(table_size_, INT64_MAX / 128), 4);
    return (2 * (1 + columns_) * array_length_ + counts_length_ + table_length) * sizeof(Key);
  }

  void use(char* memory) {
    counts_ = reinterpret_cast<Key*>(memory);
    for (int k = 0; k <= columns_; ++k) {
      for (Arrays* arrays : {&current_, &spare_}) {
        (*arrays)[k] = std::exchange(counts_, counts_ + array_length_);
      }
    }
  }

  // These hold the result after a sort.
  Key* keys() const { return current_[0]; }
  Key* column(int k) const { return current_[1 + k]; }
  Columns columns() const { return {{{column(0), 1, sizeof(Key)}, {column(1), 1, sizeof(Key)}}}; }

  // Returns an array of `size` keys that is free after a sort.
  Key* spare() const { return spare_[0]; }
  Key* table() const { return table_size_ ? counts_ + counts_length_ : nullptr; }

  // Sorts the rows of an index by their cells, and fills the table with zeros. A row that "fill"
  // skips has the key `cells`. If `is_unsorted` is not null, it must point to a zero. That stays if
  // the rows are in order, and the cells are then where `keys()` was, with no column moved.
  void by_cell(const Index& index, int64_t cells, volatile i64* error, const Columns& columns,
               Key* is_unsorted = nullptr) {
    // Under "raise", a bad row only affects a result that is discarded, so it may go to any cell.
    const int64_t skipped = index.mode() == Mode::kFill ? cells : 0;
    // The first launch clears the later counts, and the table if its few blocks are enough.
    const bool clears_table = table_size_ / 8 <= size_;
    if (!clears_table) gpu_.clear(table(), table_size_ * sizeof(Key));
    const auto list_cells = [&](const SortArguments<Key>& pass, int64_t later_counts) {
      const auto list = [&](const char* name, auto reader) {
        launch(name, ListCellsArguments<Key, decltype(reader)>{
                         pass, keys(), counts_ + counts_length_ - later_counts,
                         later_counts + (clears_table ? table_size_ : 0), Key(skipped), reader});
      };
      if (index.lists_rows()) return list("list_rows", index.row_index(error));
      list("list_cells", index.template indexer<Layout>(error));
    };
    run(bit_width(std::max(cells - 1, skipped) | 1), columns, is_unsorted, list_cells);
  }

  // Sorts by the low `bits` bits of what the caller has written to `keys()`.
  void by_bits(int bits, const Columns& columns) {
    run(bits, columns, nullptr, [&](const SortArguments<Key>& pass, int64_t later_counts) {
      if (later_counts) gpu_.clear(pass.next_counts, later_counts * sizeof(Key));
      launch("count_digits", pass);
    });
  }

  // Makes the first column the keys, and the keys the first column.
  void swap_keys() { std::swap(current_[0], current_[1]); }

 private:
  using Arrays = std::array<Key*, 3>;

  static int passes_for(int bits) { return int(ceil_div(bits, kMaxDigitBits)); }
  bool has_few_tiles() const { return tiles_ <= kFewTiles; }

  template <class Arguments>
  void launch(const char* name, const Arguments& arguments) {
    gpu_.launch({program_, name, is_short_ ? "short" : "long"}, tiles_, arguments);
  }

  // `start(pass, length)` counts the digits of the first pass, and clears the last `length` counts.
  template <class Start>
  void run(int key_bits, Columns columns, Key* is_unsorted, Start start) {
    // The passes share the bits evenly, since fewer digits make longer runs of stores.
    const int passes = passes_for(key_bits), bits = int(ceil_div(key_bits, passes));
    // With few tiles, launches are most of the time, so each pass counts the digits for the next.
    const int64_t step = has_few_tiles() && tiles_ > 1 ? tiles_ << bits : 0;
    Key* counts = step ? counts_ + counts_length_ - passes * step : counts_;
    for (int k = 0; k < passes; ++k, counts += step) {
      const SortArguments<Key> pass{keys(),      {columns[0], columns[1]},
                                    spare_[0],   {spare_[1], spare_[2]},
                                    counts,      step && k + 1 < passes ? counts + step : nullptr,
                                    is_unsorted, size_,
                                    tiles_,      k * bits,
                                    bits};
      if (k == 0) {
        start(pass, (passes - 1) * step);
      } else if (!has_few_tiles()) {
        launch("count_digits", pass);
      }
      if (!has_few_tiles()) gpu_.launch({program_, "scan_digits"}, int64_t{1} << bits, pass);
      launch("move_by_digit", pass);
      std::swap(current_, spare_);
      columns = this->columns();
    }
  }

  Launcher& gpu_;
  Program program_;
  int64_t size_, table_size_;
  int columns_;
  bool is_short_;
  int64_t tiles_, array_length_, counts_length_;
  Arrays current_{}, spare_{};
  Key* counts_ = nullptr;
};

}  // namespace phi::cuda
