#include "ops/edges.hpp"

#include "access/copy.hpp"

namespace phi {
namespace {

constexpr int64_t kPadding = kLongestSum + 1;

// How far ahead to prefetch rows that are read in any order. On an AMD EPYC, half the distance took
// up to a fifth longer, and twice the distance gained little.
int64_t edges_ahead(int64_t rows, int64_t row_bytes) {
  if (!exceeds_cache(2 * rows * row_bytes)) return 0;
  return std::clamp<int64_t>(16384 / row_bytes, 32, kLongestSum);
}

}  // namespace

EdgeIndex::EdgeIndex(Call& call, const View& values, int which, int64_t size, Mode mode, bool wraps)
    : size(size),
      mode(mode),
      call_(call),
      axis_(values, which, size, mode, wraps),
      index_(axis_.repeated({})),
      numbering_(values.data, kByte, {size}),
      indexer_(numbering_, index_),
      plain_(indexer_.plain()) {
  require(values.rank() == 1 && size >= 0, "an index of edges must be 1-d.");
}

void EdgeIndex::throw_if_bad() const {
  if (size == 0) check();  // There is nothing to clip to.
  axis_.reword_errors(index_, [&] { indexer_.throw_if_bad(); });
}

bool EdgeIndex::Cursor::read(int64_t first, int64_t n, int64_t* rows) {
  if (const auto& plain = index_.plain_) {
    const int size = plain->element_size;
    if (index_.call_.isa.copy_index(plain->data + first * size, size, n, index_.size, rows)) {
      return true;
    }
  }
  if (index_.size == 0 && index_.mode != Mode::kFill) return false;
  for (int64_t at = 0; at < n; at += kOffsetBatch) {
    const int64_t step = std::min(kOffsetBatch, n - at);
    if (!resolver_.resolve(first + at, step, first + n)) return false;
    std::copy_n(resolver_.offsets, step, rows + at);
    for (int64_t i = 0; i < resolver_.n_skipped; ++i) rows[at + resolver_.skipped[i]] = index_.size;
  }
  return true;
}

SortedEdges::SortedEdges(Call& call, EdgeIndex* from, EdgeIndex& targets, bool is_numbered,
                         int64_t row_length)
    : count(targets.count()), block_size(std::max<int64_t>(1024, row_length)) {
  const int room = 64 - bit_width(targets.size | 1), source_bits = from ? bit_width(from->size) : 0;
  const int number_bits = bit_width(count - 1);
  if (number_bits > room) {
    throw InvalidArgument{"size is " + std::to_string(targets.size) + ", too large to sort " +
                          std::to_string(count) +
                          " ids. Make them dense with unique(ids, return_inverse=True)."};
  }
  const bool is_packed = source_bits + (is_numbered ? number_bits : 0) <= room;
  const int edge_bits = is_numbered || !is_packed ? number_bits : 0;
  edge_shift = is_packed ? source_bits : 0;
  target_shift = edge_shift + edge_bits;
  edge_mask = (uint64_t{1} << edge_bits) - 1;
  source_mask = (uint64_t{1} << source_bits) - 1;

  require_within_memory(16.0 * count);
  const int64_t length = count + kPadding;
  uint64_t *const listed = storage_.reserve((is_packed ? 2 : 3) * length), *spare = listed + length;
  int64_t* const apart = is_packed ? nullptr : reinterpret_cast<int64_t*>(spare + length);
  const int bits = bit_width(targets.size - (targets.mode != Mode::kFill && targets.size > 0));
  BucketSort sort(listed, spare, count, target_shift, bits);
  was_sorted = list(call, from, targets, listed, apart, sort);
  uint64_t* const sorted = was_sorted ? listed : sort.finish(call);
  if (sorted == spare) spare = listed;
  std::fill_n(sorted + count, kPadding, ~uint64_t{0});
  sources = words = sorted;
  if (apart) {
    for_ranges(call, {count, 1.0 * kCacheLine * count}, [&](Range range) {
      for (int64_t at = range.begin; at < range.end; ++at) spare[at] = apart[edge(at)];
    });
    std::fill_n(spare + count, kPadding, ~uint64_t{0});
    sources = spare;
  }
  for (int64_t at = 0; at + block_size <= count; at += block_size) {
    if (target(at) == target(at + block_size - 1) && target(at) < targets.size) {
      blocks.push_back(at / block_size);
    }
  }
}

// Writes the word of each edge, and returns whether they are sorted. Once it is known that they are
// not, it begins to sort them.
bool SortedEdges::list(Call& call, EdgeIndex* from, EdgeIndex& targets, uint64_t* to,
                       int64_t* apart, BucketSort& sort) const {
  constexpr int64_t kChunk = BucketSort::kChunk;
  std::atomic<bool> descends{false};
  in_parallel(call, {ceil_div(count, kChunk), 24.0 * count}, [&](Ranges& ranges) {
    EdgeIndex::Cursor target_cursor(targets), source_cursor(from ? *from : targets);
    alignas(kCacheLine) int64_t source[kOffsetBatch] = {}, target[kOffsetBatch];
    for (Range range; ranges.next(range);) {
      for (int64_t chunk = range.begin; chunk < range.end; ++chunk) {
        const int64_t end = std::min(count, (chunk + 1) * kChunk);
        bool is_valid = true, rises = !descends;
        for (int64_t at = chunk * kChunk, last = 0; at < end; at += kOffsetBatch) {
          const int64_t n = std::min(kOffsetBatch, end - at);
          // A bad source is reported first, wherever it is. So all sources are read.
          if (from) is_valid &= source_cursor.read(at, n, apart ? apart + at : source);
          is_valid = is_valid && target_cursor.read(at, n, target);
          if (!is_valid) continue;
          rises &= call.isa.pack_edges(*this, at, n, source, target, to + at);
          rises &= target[0] >= std::exchange(last, target[n - 1]);
        }
        if (rises || !is_valid) continue;
        descends = true;
        sort.split(chunk, range.begin);
      }
    }
  });
  if (from) from->throw_if_bad();
  targets.throw_if_bad();
  for (int64_t at = kChunk; at < count && !descends; at += kChunk) {
    if (to[at] >> target_shift < to[at - 1] >> target_shift) return false;
  }
  return !descends;
}

int64_t SortedEdges::first_of(int64_t target) const {
  return std::lower_bound(words, words + count, limit(target - 1)) - words;
}

int64_t SortedEdges::end_of(int64_t at) const {
  const uint64_t bound = limit(target(at));
  int64_t step = kPadding;
  for (; at + step < count && words[at + step] < bound; step *= 2) at += step;
  return std::lower_bound(words + at, words + std::min(at + step, count), bound) - words;
}

Columns::Columns(const Isa& isa, const View& of_edge, bool broadcasts) {
  const View data = of_edge.merged();
  const int64_t head = data.shape.back(), step = data.strides.back(), size = data.dtype.size;
  weights = step ? Weights::kElement : data.rank() > 1 ? Weights::kVector : Weights::kRow;
  loops = isa.edge_loops(data.dtype, (step == 0 && broadcasts) || step == size ? head : 1);
  count = data.size() / head * ceil_div(head, loops.lanes);
  Column* next = all.reserve(count + kMostVectors);
  for (int64_t first = 0; first < data.size(); first += head) {
    const int64_t start = data.offset_of(first);
    for (int64_t at = 0; at < head; at += loops.lanes) {
      const int64_t column = std::min(at, head - loops.lanes);
      *next++ = {(first + column) * size, start + column * step};
    }
  }
  std::fill_n(next, kMostVectors, next[-1]);
}

NodeRows::NodeRows(Call& call, const View& x, Mode mode)
    : RowTable{x.data, x.strides[0], static_cast<uint64_t>(x.shape[0]), nullptr, 0} {
  const View stored = x.without_repeats(1), row = x.axes(1, x.rank()).merged();
  // Rows that need no copy may exceed memory, as those of a mapped file do.
  if (!row.is_flat()) require_within_memory(1.0 * stored.size() * x.dtype.size);
  const int64_t bytes = row.size() * x.dtype.size;
  if (!row.is_flat() && count > 0) {
    copy_all(call, stored.merged(), copy_.reserve(stored.shape[0] * bytes));
    data = copy_.data();
    stride = stride ? bytes : 0;
  }
  if (mode == Mode::kFill) zeros = static_cast<char*>(std::memset(zeros_.reserve(bytes), 0, bytes));
  ahead = edges_ahead(stored.shape[0], bytes);
}

RowTable edge_rows(const View& data, const SortedEdges& edges) {
  const int64_t stride = data.strides[0];
  const bool is_in_order = stride == 0 || (edges.was_sorted && std::abs(stride) <= kCacheLine);
  return {data.data, stride, ~uint64_t{0}, nullptr,
          is_in_order ? 0 : edges_ahead(edges.count, std::abs(stride))};
}

}  // namespace phi
