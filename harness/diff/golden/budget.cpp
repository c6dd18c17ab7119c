#include "harness/diff/golden/budget.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "harness/diff/golden/sketch.hpp"

namespace lockstep {
namespace {

// What HDF5 and the index take for each entry, and for a sketch's facts besides.
constexpr double entry_overhead = 640;
constexpr double sketch_overhead = 400;

double sketch_bytes(const DumpTensor& tensor, int64_t buckets) {
  const int64_t numbers = SketchPlan{tensor.shape, buckets}.number_count();
  return double(numbers) * double(info(sketch_number_type(tensor.type)).bytes) + sketch_overhead;
}

/// As many as make a sixteenth of the tensor.
int64_t buckets_for(const DumpTensor& tensor, int64_t most) {
  int64_t buckets = SketchPlan::fewest_buckets;
  while (buckets < most && 16 * sketch_bytes(tensor, 2 * buckets) <= double(tensor.bytes())) {
    buckets *= 2;
  }
  return buckets;
}

/// The size with every tensor whole.
double whole_size(const Dump& dump) {
  double size = 4096;
  for (const auto* tensors : {&dump.tensors, &dump.attributes}) {
    for (const DumpTensor& tensor : *tensors) {
      size += double(tensor.bytes()) + entry_overhead + 2 * double(tensor.name.size());
    }
  }
  for (const SkippedEntry& entry : dump.skipped) {
    size += entry_overhead + (entry.open ? double(entry.size) : 0);
  }
  return size;
}

}  // namespace

void sketch_to_fit(Dump& dump, double bytes) {
  const double whole = whole_size(dump);
  if (whole <= bytes) return;
  const std::vector<Padding> paddings = find_paddings(dump, {});
  // Of equal tensors the later go first: a fault in a block's code shows in the first block.
  std::vector<DumpTensor*> largest;
  for (DumpTensor& tensor : dump.tensors) {
    if (tensor.count() > 0 && std::ranges::count(paddings, tensor.name, &Padding::mask) == 0 &&
        double(tensor.bytes()) > 4 * sketch_bytes(tensor, SketchPlan::fewest_buckets)) {
      largest.push_back(&tensor);
    }
  }
  std::ranges::reverse(largest);
  std::ranges::stable_sort(largest, std::greater{}, &DumpTensor::bytes);
  std::map<DumpTensor*, int64_t> chosen;
  double size = whole;
  for (int64_t most = SketchPlan::most_buckets; most >= SketchPlan::fewest_buckets && size > bytes;
       most /= 2) {
    chosen.clear();
    size = whole;
    for (DumpTensor* tensor : largest) {
      if (size <= bytes) break;
      const int64_t buckets = chosen[tensor] = buckets_for(*tensor, most);
      size -= double(tensor->bytes()) - sketch_bytes(*tensor, buckets);
    }
  }
  for (const auto& [tensor, buckets] : chosen) {
    *tensor = with_only(sketch_of(*tensor, buckets, paddings), *tensor);
  }
}

}  // namespace lockstep
