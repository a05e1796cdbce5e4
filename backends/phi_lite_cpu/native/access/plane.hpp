// The innermost loops of a strided copy.
#pragma once

#include <cstdint>

namespace phi {

// A strided matrix, whose copy has contiguous rows. Strides are in bytes.
struct Plane {
  int64_t rows, columns;
  int64_t row_stride, column_stride;
  int64_t to_row_stride;
};

void copy_plane(int element_size, const Plane& plane, const char* from, char* to);

// For a source in the cache with contiguous columns: fills a few rows at a time, from end to end.
void transpose_cached(int element_size, const Plane& plane, const char* from, char* to);

}  // namespace phi
