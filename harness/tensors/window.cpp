#include "harness/tensors/window.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace lockstep {
namespace {

class ColumnMajor final : public WindowedSource {
 public:
  ColumnMajor(std::unique_ptr<ByteSource> stored, const Shape& shape, int64_t element_bytes,
              int64_t max_bytes)
      : WindowedSource(shape, element_bytes, max_bytes),
        stored_(std::move(stored)),
        width_(element_bytes),
        total_(element_count(shape) * element_bytes) {
    int64_t stride = element_bytes;
    for (const int64_t size : shape) strides_.push_back(std::exchange(stride, stride * size));
  }

 private:
  /// Visits the box in the order of the file, so that the file is only ever read forwards.
  void fetch(const Box& box, std::span<std::byte> bytes) override {
    const size_t rank = strides_.size();
    Shape steps(rank, width_);
    for (size_t axis = rank; axis-- > 1;) steps[axis - 1] = steps[axis] * box.sizes[axis];
    int64_t from = 0;
    for (size_t axis = 0; axis < rank; ++axis) from += box.start[axis] * strides_[axis];
    size_t inner = 0;
    while (inner + 1 < rank && box.sizes[inner] == 1) ++inner;
    Shape position(rank);
    for (int64_t to = 0;;) {
      copy_line(from, strides_[inner], &bytes[to], steps[inner], box.sizes[inner]);
      size_t axis = inner + 1;
      for (; axis < rank && ++position[axis] == box.sizes[axis]; ++axis) {
        position[axis] = 0;
        from -= (box.sizes[axis] - 1) * strides_[axis];
        to -= (box.sizes[axis] - 1) * steps[axis];
      }
      if (axis == rank) return;
      from += strides_[axis];
      to += steps[axis];
    }
  }

  void copy_line(int64_t from, int64_t stride, std::byte* to, int64_t step, int64_t count) {
    constexpr int64_t page = 1 << 14;
    for (int64_t i = 0; i < count; ++i, from += stride) {
      if (from < page_offset_ || from + width_ > page_offset_ + std::ssize(page_)) {
        page_.resize(std::min(page, total_ - from));
        page_offset_ = from;
        stored_->read(from, page_);
      }
      const std::byte* element = &page_[from - page_offset_];
      if (width_ == 4) {
        std::memcpy(to + i * step, element, 4);  // a known size saves the call
      } else {
        std::memcpy(to + i * step, element, width_);
      }
    }
  }

  std::unique_ptr<ByteSource> stored_;
  int64_t width_;
  int64_t total_;
  Shape strides_;
  std::vector<std::byte> page_;
  int64_t page_offset_ = 0;
};

}  // namespace

WindowedSource::WindowedSource(Shape shape, int64_t element_bytes, int64_t max_bytes,
                               const Shape& grain)
    : shape_(std::move(shape)), element_bytes_(element_bytes) {
  if (shape_.empty() || element_count(shape_) == 0) return;
  const int64_t room = std::max<int64_t>(max_bytes / element_bytes, 1);
  for (axis_ = shape_.size() - 1; axis_ > 0 && inner_ * shape_[axis_] <= room; --axis_) {
    inner_ *= shape_[axis_];
  }
  length_ = room / inner_;
  if (!grain.empty() && grain[axis_] > 0 && length_ > grain[axis_]) {
    length_ -= length_ % grain[axis_];
  }
}

void WindowedSource::read(int64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    if (offset < held_offset_ || offset >= held_offset_ + std::ssize(held_)) {
      move_to(offset / element_bytes_);
    }
    const int64_t count = std::min(std::ssize(bytes), held_offset_ + std::ssize(held_) - offset);
    std::memcpy(bytes.data(), &held_[offset - held_offset_], count);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void WindowedSource::move_to(int64_t element) {
  Box box{position_of(element - element % inner_, shape_), shape_};
  int64_t first = 0;
  if (!shape_.empty()) {
    const int64_t into_box = box.start[axis_] % length_;
    box.start[axis_] -= into_box;
    std::fill_n(box.sizes.begin(), axis_, 1);
    box.sizes[axis_] = std::min(length_, shape_[axis_] - box.start[axis_]);
    first = (element / inner_ - into_box) * inner_;
  }
  held_offset_ = first * element_bytes_;
  held_.resize(element_count(box.sizes) * element_bytes_);
  fetch(box, held_);
}

std::unique_ptr<ByteSource> from_column_major(std::unique_ptr<ByteSource> stored,
                                              const Shape& shape, int64_t element_bytes,
                                              int64_t max_bytes) {
  if (shape.size() < 2) return stored;
  return std::make_unique<ColumnMajor>(std::move(stored), shape, element_bytes, max_bytes);
}

}  // namespace lockstep
