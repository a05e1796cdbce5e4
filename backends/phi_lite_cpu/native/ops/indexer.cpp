#include "ops/indexer.hpp"

namespace phi {
namespace {

void require_index_dtype(const View& index) {
  require(index.dtype.kind == Kind::kSigned && index.dtype.size >= 4,
          "index must be int32 or int64.");
}

std::vector<int64_t> coordinates_of(int64_t position, const Dims& shape) {
  std::vector<int64_t> coordinates(shape.rank());
  for (int axis = shape.rank() - 1; axis >= 0; position /= shape[axis--]) {
    coordinates[axis] = position % shape[axis];
  }
  return coordinates;
}

}  // namespace

Dims gathered_shape(const View& x, const View& index, int batch_dims) {
  require_index_dtype(index);
  require(batch_dims >= 0 && batch_dims < index.rank() &&
              index.shape.back() <= x.rank() - batch_dims &&
              std::equal(x.shape.begin(), x.shape.begin() + batch_dims, index.shape.begin()),
          "index does not match the axes of x.");
  Dims shape;
  shape.append(index.shape, 0, index.rank() - 1);
  shape.append(x.shape, batch_dims + index.shape.back(), x.rank());
  return shape;
}

Indexer::Indexer(const View& target, const Index& index)
    : target_(target),
      index_(index.coordinates),
      flat_index_(index_.merged()),
      batches_(target.axes(0, index.batch_dims).merged()),
      batch_dims_(index.batch_dims),
      depth_(index_.shape.back()),
      mode_(index.mode),
      wraps_(index.wraps),
      rows_(index_.shape.product(0, index_.rank() - 1)),
      rows_per_batch_(index_.shape.product(batch_dims_, index_.rank() - 1)) {}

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
  if (bad_position_ == INT64_MAX) return;
  const std::vector<int64_t> position = coordinates_of(bad_position_, index_.shape);
  const int axis = batch_dims_ + position.back();
  throw OutOfRange{position, bad_value_, axis, target_.shape[axis]};
}

Resolver::Resolver(Indexer& indexer, bool prefetch)
    : indexer_(indexer), reader_(indexer.flat_index_), prefetch_mask_(prefetch ? -1 : 0) {}

// `Depth` is the number of coordinates in a row, or 0 if it is known only at run time.
template <class Integer, Mode kMode, int Depth>
bool Resolver::resolve_as(const char* coordinates, int64_t first, int64_t n,
                          const int64_t* starts) {
  const int depth = Depth ? Depth : indexer_.depth_;
  uint64_t sizes[Depth ? Depth : kMaxRank], strides[Depth ? Depth : kMaxRank];
  uint64_t wraps[Depth ? Depth : kMaxRank];
  for (int axis = 0; axis < depth; ++axis) {
    sizes[axis] = indexer_.target_.shape[indexer_.batch_dims_ + axis];
    wraps[axis] = indexer_.wraps_ ? sizes[axis] : 0;
    strides[axis] = indexer_.target_.strides[indexer_.batch_dims_ + axis];
  }
  const Integer* next = reinterpret_cast<const Integer*>(coordinates);
  const char* data = indexer_.target_.data;
  const int64_t prefetch_mask = prefetch_mask_;
  int64_t left_out = 0;
  for (int64_t row = 0; row < n; ++row) {
    uint64_t offset = starts[row];
    bool valid = true;
    for (int axis = 0; axis < depth; ++axis) {
      const int64_t value = load_now<Integer>(next++);
      uint64_t wrapped = value + (value >> 63 & wraps[axis]);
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
    using Integer = decltype(index);
    constexpr Mode kMode = static_cast<Mode>(decltype(mode)::value);
    if (depth == 1) return resolve_as<Integer, kMode, 1>(coordinates, first, n, starts);
    if (depth == 2) return resolve_as<Integer, kMode, 2>(coordinates, first, n, starts);
    if (depth == 3) return resolve_as<Integer, kMode, 3>(coordinates, first, n, starts);
    return resolve_as<Integer, kMode, 0>(coordinates, first, n, starts);
  };
  const auto by_mode = [&](auto index) {
    if (indexer_.mode_ == Mode::kClip) return by_depth(index, Constant<int(Mode::kClip)>{});
    if (indexer_.mode_ == Mode::kFill) return by_depth(index, Constant<int(Mode::kFill)>{});
    return by_depth(index, Constant<int(Mode::kRaise)>{});
  };
  return indexer_.index_.dtype.size == 4 ? by_mode(int32_t{}) : by_mode(int64_t{});
}

void check_index(Call& call, const View& x, const Index& checked) {
  const auto& [index, batch_dims, mode, wraps] = checked;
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
  const Index distinct{index.without_repeats(index.rank() - 1), batch_dims, mode, wraps};
  View target = x;
  for (int axis = 0; axis < x.rank(); ++axis) target.strides[axis] = 0;
  Indexer indexer(target, distinct);
  const std::optional<PlainIndex> plain = indexer.plain();
  const auto ignore = [](int64_t, int64_t) {};
  in_parallel(call, {indexer.rows(), 8.0 * distinct.coordinates.size()}, [&](Ranges& ranges) {
    Resolver resolver(indexer, false);
    for (Range range; ranges.next(range);) {
      for (int64_t at = range.begin; at < range.end; at += kOffsetBatch) {
        if (plain && plain->depth == 1) at = plain->visit_at_depth<1>(at, range.end, ignore);
        if (at == range.end) break;
        if (!resolver.resolve(at, std::min(kOffsetBatch, range.end - at), range.end)) break;
      }
    }
  });
  indexer.throw_if_bad();
}

AxisIndex::AxisIndex(const View& values, int axis, int64_t size, Mode mode, bool wraps)
    : values_(values), axis_(axis), size_(size), mode_(mode), wraps_(wraps) {
  require_index_dtype(values);
}

Index AxisIndex::repeated(const Dims& batches) const {
  Index index{View(values_.data, values_.dtype), batches.rank(), mode_, wraps_};
  const View flat = values_.merged();
  for (int64_t size : batches) index.coordinates.add_axis(size, 0);
  for (int axis = 0; axis < flat.rank(); ++axis) {
    index.coordinates.add_axis(flat.shape[axis], flat.strides[axis]);
  }
  index.coordinates.add_axis(1, values_.dtype.size);
  return index;
}

void AxisIndex::check(Call& call) const {
  const Index index = repeated({});
  reword_errors(index, [&] { check_index(call, View(values_.data, kByte, {size_}), index); });
}

OutOfRange AxisIndex::reworded(const OutOfRange& error, const Index& index) const {
  int64_t position = 0;
  for (int axis = index.batch_dims; axis < index.coordinates.rank(); ++axis) {
    position = position * index.coordinates.shape[axis] + error.position[axis];
  }
  return {coordinates_of(position, values_.shape), error.value, axis_, size_};
}

}  // namespace phi
