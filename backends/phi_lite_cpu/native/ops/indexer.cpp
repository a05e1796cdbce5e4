#include "ops/indexer.hpp"

namespace phi {

Dims gathered_shape(const View& x, const View& index, int batch_dims) {
  require(index.dtype.kind == Kind::kSigned && index.dtype.size >= 4,
          "index must be int32 or int64.");
  require(batch_dims >= 0 && batch_dims < index.rank() &&
              index.shape.back() <= x.rank() - batch_dims &&
              std::equal(x.shape.begin(), x.shape.begin() + batch_dims, index.shape.begin()),
          "index does not match the axes of x.");
  Dims shape;
  shape.append(index.shape, 0, index.rank() - 1);
  shape.append(x.shape, batch_dims + index.shape.back(), x.rank());
  return shape;
}

Indexer::Indexer(const View& target, const View& index, int batch_dims, Mode mode)
    : target_(target),
      index_(index),
      flat_index_(index.merged()),
      batches_(target.axes(0, batch_dims).merged()),
      batch_dims_(batch_dims),
      depth_(index.shape.back()),
      mode_(mode),
      rows_(index.shape.product(0, index.rank() - 1)),
      rows_per_batch_(index.shape.product(batch_dims, index.rank() - 1)) {}

std::optional<PlainIndex> Indexer::plain() const {
  if (depth_ < 1 || depth_ > 2 || rows_per_batch_ < rows_ || !flat_index_.is_flat()) return {};
  PlainIndex plain{index_.data, index_.dtype.size, depth_, {}, {}};
  for (int axis = 0; axis < depth_; ++axis) {
    plain.sizes[axis] = target_.shape[batch_dims_ + axis];
    plain.strides[axis] = target_.strides[batch_dims_ + axis];
  }
  return plain;
}

void Indexer::report(int64_t position, int64_t value) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (position >= bad_position_) return;
  bad_position_ = position;
  bad_value_ = value;
}

void Indexer::throw_if_bad() const {
  int64_t rest = bad_position_;
  if (rest == INT64_MAX) return;
  std::vector<int64_t> position(index_.rank());
  for (int axis = index_.rank() - 1; axis >= 0; --axis) {
    position[axis] = rest % index_.shape[axis];
    rest /= index_.shape[axis];
  }
  const int axis = batch_dims_ + position.back();
  throw OutOfRange{position, bad_value_, axis, target_.shape[axis]};
}

Resolver::Resolver(Indexer& indexer, bool prefetch)
    : indexer_(indexer), reader_(indexer.flat_index_), prefetch_mask_(prefetch ? -1 : 0) {}

// `Depth` is the number of coordinates in a row, or 0 if it is known only at run time.
template <class Index, Mode kMode, int Depth>
bool Resolver::resolve_as(const char* coordinates, int64_t first, int64_t n,
                          const int64_t* starts) {
  const int depth = Depth ? Depth : indexer_.depth_;
  uint64_t sizes[Depth ? Depth : kMaxRank], strides[Depth ? Depth : kMaxRank];
  for (int axis = 0; axis < depth; ++axis) {
    sizes[axis] = indexer_.target_.shape[indexer_.batch_dims_ + axis];
    strides[axis] = indexer_.target_.strides[indexer_.batch_dims_ + axis];
  }
  const Index* next = reinterpret_cast<const Index*>(coordinates);
  const char* data = indexer_.target_.data;
  const int64_t prefetch_mask = prefetch_mask_;
  int64_t left_out = 0;
  for (int64_t row = 0; row < n; ++row) {
    uint64_t offset = starts[row];
    bool valid = true;
    for (int axis = 0; axis < depth; ++axis) {
      const int64_t value = load_now<Index>(next++);
      uint64_t wrapped = value + (value >> 63 & sizes[axis]);
      if constexpr (kMode == Mode::kRaise) {
        if (__builtin_expect(wrapped >= sizes[axis], 0)) {
          indexer_.report((first + row) * depth + axis, value);
          return false;
        }
      } else if constexpr (kMode == Mode::kClip) {
        wrapped = std::min<int64_t>(std::max<int64_t>(wrapped, 0), sizes[axis] - 1);
      } else {
        valid &= wrapped < sizes[axis];
      }
      offset += wrapped * strides[axis];
    }
    if constexpr (kMode == Mode::kFill) {
      offset &= -uint64_t{valid};
      skipped[left_out] = row;
      left_out += !valid;
    }
    offsets[row] = offset;
    __builtin_prefetch(data + (offsets[row] & prefetch_mask));
  }
  n_skipped = left_out;
  return true;
}

bool Resolver::resolve(int64_t first, int64_t n, int64_t end) {
  static constexpr int64_t kZeros[kOffsetBatch] = {};
  const int depth = indexer_.depth_;
  if (indexer_.bad_position_.load(std::memory_order_relaxed) < first * depth) return false;

  const int64_t* starts = kZeros;
  if (const int64_t per_batch = indexer_.rows_per_batch_; per_batch < indexer_.rows_) {
    int64_t batch = first / per_batch, left = per_batch - first % per_batch;
    for (int64_t row = 0; row < n; left = per_batch) {
      const int64_t start = indexer_.batches_.offset_of(batch++);
      for (; left > 0 && row < n; --left) offsets[row++] = start;
    }
    starts = offsets;
  }

  reader_.expect_reads_until(end * depth);
  const char* coordinates = depth ? reader_.read(first * depth, n * depth) : nullptr;
  const auto by_depth = [&](auto index, auto mode) {
    using Index = decltype(index);
    constexpr Mode kMode = static_cast<Mode>(decltype(mode)::value);
    if (depth == 1) return resolve_as<Index, kMode, 1>(coordinates, first, n, starts);
    if (depth == 2) return resolve_as<Index, kMode, 2>(coordinates, first, n, starts);
    if (depth == 3) return resolve_as<Index, kMode, 3>(coordinates, first, n, starts);
    return resolve_as<Index, kMode, 0>(coordinates, first, n, starts);
  };
  const auto by_mode = [&](auto index) {
    if (indexer_.mode_ == Mode::kClip) return by_depth(index, Constant<int(Mode::kClip)>{});
    if (indexer_.mode_ == Mode::kFill) return by_depth(index, Constant<int(Mode::kFill)>{});
    return by_depth(index, Constant<int(Mode::kRaise)>{});
  };
  return indexer_.index_.dtype.size == 4 ? by_mode(int32_t{}) : by_mode(int64_t{});
}

void check_index(Call& call, const View& x, const View& index, int batch_dims, Mode mode) {
  if (mode == Mode::kFill || index.size() == 0) return;
  if (mode == Mode::kClip) {
    for (int coordinate = 0; coordinate < index.shape.back(); ++coordinate) {
      if (x.shape[batch_dims + coordinate] > 0) continue;
      const char* at = index.data + coordinate * index.strides.back();
      std::vector<int64_t> position(index.rank());
      position.back() = coordinate;
      throw OutOfRange{position, index.dtype.size == 4 ? load<int32_t>(at) : load<int64_t>(at),
                       batch_dims + coordinate, 0};
    }
    return;
  }
  // The first bad coordinate is never in a repeat, and nothing is read from the target.
  const View distinct = index.without_repeats(index.rank() - 1);
  View target = x;
  for (int axis = 0; axis < x.rank(); ++axis) target.strides[axis] = 0;
  Indexer indexer(target, distinct, batch_dims, mode);
  in_parallel(call, {indexer.rows(), 16.0 * distinct.size()}, [&](Ranges& ranges) {
    Resolver resolver(indexer, false);
    for (Range range; ranges.next(range);) {
      for (int64_t at = range.begin; at < range.end; at += kOffsetBatch) {
        if (!resolver.resolve(at, std::min(kOffsetBatch, range.end - at), range.end)) break;
      }
    }
  });
  indexer.throw_if_bad();
}

}  // namespace phi
