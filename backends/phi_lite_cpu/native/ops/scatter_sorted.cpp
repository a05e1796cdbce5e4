// The updates are sorted by their target row, which is then read once, folded in the cache and
// written once. That suits any strides, and 16-bit floats, whose sums are kept in float32.
// A float32 sum is carried over into float64 after every kLongestSum terms.
#include "access/copy.hpp"
#include "ops/hits.hpp"

namespace phi {
namespace {

// Where the order of a sum is free, a block of this many hits that lies within one target row is
// folded apart, so that threads can share a row that gets most updates. The blocks depend on the
// index alone, and so do the bits of the result.
constexpr int64_t kBlock = 1024;

// What the threads share. Rows are folded in pieces of at most kTile columns.
struct SortedScatter {
  SortedScatter(const Scatter& scatter, const View& target)
      : scatter(scatter),
        hits(scatter),
        leading(target.axes(0, scatter.indexed_axes()).merged()),
        row(target.axes(scatter.indexed_axes(), target.rank()).merged()),
        halves(scatter.half_loops()),
        total_type(halves ? kFloat32 : target.dtype),
        fold(combine_for(total_type, scatter.reduce, scatter.isa_for_rows()).row),
        limits_error(scatter.limits_error()),
        pieces(ceil_div(scatter.length, kTile)) {}

  // Whether a block starts at this hit, and continues one target row from start to end.
  bool starts_inner_block(int64_t at) const {
    return at % kBlock == 0 && (scatter.is_segmented || limits_error) && at > 0 &&
           at + kBlock <= hits.count() &&
           hits.target_row(at - 1) == hits.target_row(at + kBlock - 1);
  }

  char* block_total(int64_t at, int64_t column) const {
    return &block_totals[(at / kBlock * scatter.length + column) * total_type.size];
  }

  const Scatter& scatter;
  const SortedHits hits;
  const View leading, row;
  const HalfLoops* const halves;
  const DType total_type;
  const FoldRow fold;
  const bool limits_error;
  const int64_t pieces;
  Buffer<char> block_totals;
};

// One thread's folds of one piece of each row.
class Folder {
 public:
  Folder(const SortedScatter& shared, int64_t piece)
      : shared_(shared),
        hits_(shared.hits),
        updates_(shared.scatter.updates),
        reader_(updates_),
        length_(shared.scatter.length),
        column_(piece * kTile),
        width_(std::min(kTile, length_ - column_)),
        bytes_(width_ * updates_.dtype.size),
        ahead_(std::clamp<int64_t>(4096 / bytes_, 2, 16)),
        staged_(shared.row.is_flat() ? 0 : bytes_),
        widened_(shared.halves ? width_ : 0) {}

  void fold_block(int64_t first) {
    char* total = shared_.block_total(first, column_);
    start(update(first), total);
    for (int64_t at = first + 1; at < first + kBlock; ++at) {
      add(update(at), total);
      count_term(total);
    }
    finish_sum(total);
  }

  // Folds the target rows whose first hit is in `range`.
  void fold_rows(Range range) {
    int64_t at = range.begin;
    while (at > 0 && at < range.end && hits_.target_row(at - 1) == hits_.target_row(at)) {
      at += shared_.starts_inner_block(at) ? kBlock : 1;
    }
    while (at < range.end) at = fold_row(at);
  }

 private:
  // Returns the first hit of the next row.
  int64_t fold_row(int64_t first) {
    const Scatter& scatter = shared_.scatter;
    const View& row = shared_.row;
    const int64_t target_row = hits_.target_row(first);
    const int64_t shift = shared_.leading.offset_of(target_row);
    char* cells = row.is_flat() ? const_cast<char*>(row.data) + shift + column_ * row.dtype.size
                                : staged_.data();
    char* total = shared_.halves ? reinterpret_cast<char*>(widened_.data()) : cells;
    int64_t at = first;
    if (scatter.ignores_old_values()) {
      start(update(at++), total);
    } else {
      if (!row.is_flat()) copy_range(row, column_, width_, cells, shift);
      if (shared_.halves) start(cells, total);
    }
    while (at < hits_.count() && hits_.target_row(at) == target_row) {
      if (shared_.starts_inner_block(at)) {
        shared_.fold(total, shared_.block_total(at, column_), width_ * shared_.total_type.size);
        at += kBlock;
      } else {
        add(update(at++), total);
      }
      if (at < hits_.count() && hits_.target_row(at) == target_row) count_term(total);
    }
    finish_sum(total);
    if (scatter.reduce == Reduce::kMean) divide(total, shared_.total_type, width_, at - first);
    if (shared_.halves) shared_.halves->narrow(widened_.data(), width_, cells);
    if (!row.is_flat()) write_range(row, column_, width_, cells, shift);
    return at;
  }

  // Returns the update of a hit, and prefetches for a later one.
  PHI_INLINE const char* update(int64_t at) {
    if (const int64_t later = at + ahead_; later < hits_.count()) {
      if (updates_.strides.back() == updates_.dtype.size) {
        const int64_t position = hits_.update_row(later) * length_ + column_;
        prefetch_run(updates_.data + updates_.offset_of(position), bytes_);
      }
      const int64_t target_row = hits_.target_row(later);
      if (target_row != hits_.target_row(later - 1) && shared_.row.is_flat()) {
        const int64_t shift = shared_.leading.offset_of(target_row);
        prefetch_run(shared_.row.data + shift + column_ * updates_.dtype.size, bytes_);
      }
    }
    return reader_.read(hits_.update_row(at) * length_ + column_, width_);
  }

  void start(const char* values, char* total) const {
    if (shared_.halves) {
      shared_.halves->widen(values, width_, reinterpret_cast<float*>(total));
    } else {
      std::memcpy(total, values, bytes_);
    }
  }

  void add(const char* values, char* total) const {
    if (shared_.halves) {
      shared_.halves->add(values, width_, reinterpret_cast<float*>(total));
    } else {
      shared_.fold(total, values, bytes_);
    }
  }

  int64_t float_count() const { return width_ * shared_.total_type.size / sizeof(float); }

  PHI_INLINE void count_term(char* total) {
    if (++terms_ >= kLongestSum && shared_.limits_error) carry(total);
  }

  // Moves a float32 sum into `carried_`, and leaves the -0.0 that changes no later term.
  void carry(char* total) {
    const int64_t n = float_count();
    if (!std::exchange(has_carried_, true)) std::fill_n(carried_.reserve(n), n, -0.0);
    for (int64_t i = 0; i < n; ++i) {
      carried_[i] += load<float>(total + i * sizeof(float));
      store(total + i * sizeof(float), -0.0f);
    }
    terms_ = 0;
  }

  PHI_INLINE void finish_sum(char* total) {
    terms_ = 0;
    if (!has_carried_) return;
    carry(total);
    for (int64_t i = 0; i < float_count(); ++i)
      store<float>(total + i * sizeof(float), carried_[i]);
    has_carried_ = false;
  }

  const SortedScatter& shared_;
  const SortedHits& hits_;
  const View& updates_;
  Reader reader_;
  const int64_t length_, column_, width_, bytes_, ahead_;
  Buffer<char> staged_;
  Buffer<float> widened_;
  Buffer<double> carried_;
  int64_t terms_ = 0;  // Since the sum began, or was last carried.
  bool has_carried_ = false;
};

// Calls `body(folder, items)` for ranges that cover `count` items in each piece.
template <class Body>
void for_pieces(const SortedScatter& shared, int64_t count, int64_t hits_per_item, Body body) {
  const double hit_bytes = 3.0 * shared.scatter.length * shared.total_type.size + kCacheLine;
  const Work work{count * shared.pieces, count * hits_per_item * hit_bytes};
  in_parallel_floats(shared.scatter.call, work, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      for (int64_t piece = range.begin / count; piece * count < range.end; ++piece) {
        Folder folder(shared, piece);
        body(folder, Range{std::max<int64_t>(range.begin - piece * count, 0),
                           std::min(range.end - piece * count, count)});
      }
    }
  });
}

}  // namespace

void fold_sorted(const Scatter& scatter, const View& target, const Initialise& initialise) {
  SortedScatter shared(scatter, target);
  const int64_t count = shared.hits.count();
  std::vector<int64_t> inner_blocks;
  for (int64_t at = kBlock; at < count; at += kBlock) {
    if (shared.starts_inner_block(at)) inner_blocks.push_back(at);
  }
  if (!inner_blocks.empty()) {
    shared.block_totals.reserve(count / kBlock * scatter.length * shared.total_type.size);
    for_pieces(shared, inner_blocks.size(), kBlock, [&](Folder& folder, Range range) {
      for (int64_t i = range.begin; i < range.end; ++i) folder.fold_block(inner_blocks[i]);
    });
  }
  initialise();
  for_pieces(shared, count, 1, [](Folder& folder, Range range) { folder.fold_rows(range); });
}

}  // namespace phi
