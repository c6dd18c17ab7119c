#include "harness/diff/causes/samples.hpp"

#include <algorithm>
#include <cmath>

#include "harness/tensors/tensor_reader.hpp"

namespace lockstep::causes {
namespace {

/// Reads the positions from `first` to `last`, which share an outer index, without going back.
void read_planes(TensorReader& reader, const Channels& channels, const Positions& positions,
                 int64_t first, int64_t last, Matrix& matrix) {
  constexpr int64_t reach = 4096;
  const int64_t outer = positions[first] / channels.inner;
  std::vector<double> run;
  for (int64_t c = 0; c < matrix.columns; ++c) {
    const int64_t plane = (outer * channels.count + c) * channels.inner;
    for (int64_t next = first; next < last;) {
      const int64_t start = positions[next];
      int64_t end = next;
      while (end < last && positions[end] < start + reach) ++end;
      run.resize(positions[end - 1] - start + 1);
      reader.read(plane + start % channels.inner, run);
      for (; next < end; ++next) matrix(next, c) = run[positions[next] - start];
    }
  }
}

}  // namespace

bool Sides::finite() const {
  const auto is_finite = [](double value) { return std::isfinite(value); };
  return std::ranges::all_of(expected.values, is_finite) &&
         std::ranges::all_of(actual.values, is_finite);
}

double Sides::error() const {
  return std::sqrt(squared_distance(expected.values, actual.values) / energy(expected.values));
}

Channels::Channels(const Shape& shape, size_t axis) : count(shape[axis]) {
  for (size_t i = 0; i < axis; ++i) outer *= shape[i];
  for (size_t i = axis + 1; i < shape.size(); ++i) inner *= shape[i];
}

Positions spread_positions(int64_t total, int64_t wanted) {
  const int64_t count = std::min(total, wanted);
  Positions positions(count);
  for (int64_t i = 0; i < count; ++i) {
    // Multiples of the golden ratio fall evenly, and never repeat.
    const double within = std::fmod(double(i) * 0.6180339887498949, 1.0);
    const int64_t start = i * total / count;
    const int64_t end = (i + 1) * total / count;
    positions[i] = start + int64_t(within * double(end - start));
  }
  return positions;
}

Positions usual_positions(const Channels& channels) {
  return spread_positions(channels.positions(),
                          std::clamp<int64_t>((1 << 17) / channels.count, 24, 1024));
}

Matrix read_positions(const DumpTensor& tensor, const Channels& channels,
                      const Positions& positions, int64_t width) {
  Matrix matrix(std::ssize(positions), std::min(channels.count, width));
  TensorReader reader(tensor);
  if (channels.inner == 1) {
    for (int64_t r = 0; r < matrix.rows; ++r) {
      reader.read(positions[r] * channels.count, matrix.row(r));
    }
    return matrix;
  }
  for (int64_t first = 0, last = 0; first < matrix.rows; first = last) {
    const int64_t outer = positions[first] / channels.inner;
    while (last < matrix.rows && positions[last] / channels.inner == outer) ++last;
    read_planes(reader, channels, positions, first, last, matrix);
  }
  return matrix;
}

Sides read_positions(const TensorPair& pair, const Channels& channels, const Positions& positions,
                     int64_t width) {
  return {read_positions(*pair.expected, channels, positions, width),
          read_positions(*pair.actual, channels, positions, width)};
}

bool is_comparable(const TensorPair& pair) {
  return pair.expected && pair.actual && !pair.expected->sketch && is_float(pair.expected->type) &&
         is_float(pair.actual->type) && pair.expected->shape == pair.actual->shape &&
         !pair.expected->shape.empty() && pair.expected->count() > 0;
}

std::vector<TensorPair> Site::earlier(size_t count,
                                      const std::function<bool(const Shape&)>& suits) const {
  constexpr size_t reach = 24;  // more than a transformer's block
  std::vector<TensorPair> found;
  for (size_t back = 1; back <= std::min(index, reach) && found.size() < count; ++back) {
    const TensorPair& other = pairs[index - back];
    if (is_comparable(other) && suits(other.expected->shape)) found.push_back(other);
  }
  return found;
}

std::vector<TensorPair> Site::earlier_of_its_shape(size_t count) const {
  return earlier(count, [&](const Shape& other) { return other == shape(); });
}

DType apparent_type(std::span<const double> values) {
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
    const auto held = [&](double value) { return same_number(round_to(dtype, value), value); };
    if (std::ranges::all_of(values, held)) return dtype;
  }
  return DType::f64;
}

double inner_product(std::span<const double> a, std::span<const double> b) {
  // Two sums, since one would wait for each addition.
  double even = 0;
  double odd = 0;
  for (size_t i = 0; i + 1 < a.size(); i += 2) {
    even += a[i] * b[i];
    odd += a[i + 1] * b[i + 1];
  }
  return even + odd + (a.size() % 2 ? a.back() * b[a.size() - 1] : 0);
}

double squared_distance(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

Matrix centred(Matrix matrix) {
  std::vector<double> means(matrix.columns);
  for (int64_t r = 0; r < matrix.rows; ++r) {
    for (int64_t c = 0; c < matrix.columns; ++c) means[c] += matrix(r, c) / double(matrix.rows);
  }
  for (int64_t r = 0; r < matrix.rows; ++r) {
    for (int64_t c = 0; c < matrix.columns; ++c) matrix(r, c) -= means[c];
  }
  return matrix;
}

Matrix stacked(Matrix upper, const Matrix& lower) {
  upper.rows += lower.rows;
  upper.values.insert(upper.values.end(), lower.values.begin(), lower.values.end());
  return upper;
}

Matrix row_products(const Matrix& a, const Matrix& b) {
  Matrix products(a.rows, b.rows);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < b.rows; ++j) {
      products(i, j) = &a == &b && j < i ? products(j, i) : inner_product(a.row(i), b.row(j));
    }
  }
  return products;
}

void LineFit::add(double x, double y, double weight) {
  if (!(weight > 0)) return;
  weight_ += weight;
  const double dx = x - x_;
  const double dy = y - y_;
  const double share = weight / weight_;
  x_ += dx * share;
  y_ += dy * share;
  xx_ += weight * dx * (x - x_);
  xy_ += weight * dx * (y - y_);
  yy_ += weight * dy * (y - y_);
}

}  // namespace lockstep::causes
