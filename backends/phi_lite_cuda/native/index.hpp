// Reads and checks the index of a gather or a scatter. A bad value is one that is out of range.
#pragma once

#include "arguments/index.cuh"
#include "layout.hpp"
#include "mailbox.hpp"
#include "phi/attribute.hpp"

namespace phi::cuda {

enum class Mode { kRaise, kClip, kFill };

inline Mode mode_of(const Attribute& attribute) {
  return attribute.choice<Mode>({"raise", "clip", "fill"});
}

inline Program bad_index_program() { return {"bad_index.cu"}; }

inline Column column_of(const View& view) {
  return {view.data, element_stride(view, 0), view.dtype.size};
}

// An array of int32 or int64, read as rows of coordinates in `x` that follow its batch axes.
class Index {
 public:
  // The last axis of `index` holds the coordinates. `x_shape` must outlive the Index.
  Index(const View& index, const Dims& x_shape, int batch_dims, Mode mode);
  // Each element of `index` is a coordinate on `axis`, and serves all of the earlier axes.
  static Index along(const View& index, const Dims& x_shape, int axis, Mode mode);
  // As `along` the first axis, but negative values are out of range. Errors name `named_axis`.
  static Index of_segments(const View& ids, const Dims& x_shape, int named_axis, Mode mode);

  // Makes errors name another axis.
  void name_axis(int axis) { named_axis_ = axis; }

  Mode mode() const { return mode_; }
  int depth() const { return depth_; }
  // Returns how many leading axes of `x` the batch and a row of the index fix.
  int indexed_rank() const { return batch_dims_ + depth(); }
  int64_t rows() const { return rows_.size(); }
  // Returns the shape of the slices of `x` at all rows.
  Dims gathered_shape() const;

  // Sets the array in which rows become offsets. It has the first `indexed_rank()` axes of `x`.
  void set_target(const View& target);
  // These two need `set_target`. A bad row writes to `error` unless that is null.
  void add_to(LayoutBounds& layout_bounds) const;
  template <class Layout>
  Indexer<Layout> indexer(volatile i64* error) const;

  // Returns whether the index is a list of positions on the first axis of `x`, as `row_index`
  // needs.
  bool lists_rows() const { return batch_dims_ == 0 && depth() == 1 && rows_.rank() == 1; }
  RowIndex row_index(volatile i64* error) const {
    return {column_of(rows_), {const_cast<i64*>(error), x_shape_[0], mode_ == Mode::kClip, wraps_}};
  }

  // Calls `queue(error)`, which launches kernels that read the index. Under "raise" it then waits,
  // and throws OutOfRange for the first bad coordinate, or else for that of `second`.
  template <class Queue>
  void read_checked(Launcher& gpu, Queue queue, const Index* second = nullptr) const;

  // Throws as `read_checked` would, for a call that has nothing to launch. It may wait.
  void check(Launcher& gpu) const;

  // Throws now, for a call that must write nothing if the index is bad. Nothing waits after this.
  void check_first(Launcher& gpu);

  // Takes on the call's `wraps_index`, and queues the check that its `asserts_index` asks for.
  void follow_rules_of(const KernelCall& call, Launcher& gpu);

 private:
  Index(const View& index, const Dims& x_shape, int batch_dims, Mode mode, bool has_columns);

  // Launches a kernel of bad_index.cu on the distinct values of the index.
  void launch_check(Launcher& gpu, const char* name, int64_t blocks, volatile i64* report) const;
  View distinct() const { return view_.without_repeats(view_.rank() - has_columns_); }
  void throw_if_bad(Launcher& gpu) const;

  View view_, rows_;
  const Dims& x_shape_;
  int batch_dims_, named_axis_, depth_ = 1;
  Mode mode_;
  bool has_columns_, wraps_ = true, is_checked_ = false;
  View target_, row_offsets_, batch_offsets_;
};

template <class Layout>
Indexer<Layout> Index::indexer(volatile i64* error) const {
  Indexer<Layout> indexer{view_.data,
                          const_cast<i64*>(error),
                          depth(),
                          view_.dtype.size == 8,
                          mode_ == Mode::kClip,
                          wraps_,
                          has_columns_ ? element_stride(view_, view_.rank() - 1) : 0,
                          layout_of<Layout>(row_offsets_),
                          layout_of<Layout>(batch_offsets_),
                          {}};
  for (int k = 0; k < depth(); ++k) {
    indexer.axes[k] = {target_.shape[batch_dims_ + k], element_stride(target_, batch_dims_ + k)};
  }
  return indexer;
}

template <class Queue>
void Index::read_checked(Launcher& gpu, Queue queue, const Index* second) const {
  if (mode_ != Mode::kRaise || is_checked_) return queue(nullptr);
  gpu.refuse_capture();
  Mailbox mailbox(gpu);
  queue(mailbox.open());
  if (*mailbox.receive_all() == Mailbox::kEmpty) return;
  throw_if_bad(gpu);
  if (second) second->throw_if_bad(gpu);
  throw InvalidArgument{
      "index held a value that is out of range, and then changed while the call ran. Make the "
      "current stream wait for the stream that writes index."};
}

}  // namespace phi::cuda
