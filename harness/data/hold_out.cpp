#include "harness/data/hold_out.hpp"

#include <algorithm>
#include <set>

#include "engine/base/error.hpp"
#include "engine/base/hash.hpp"
#include "engine/core/random.hpp"

namespace lockstep {
namespace {

Split examples_at(const Split& whole, std::span<const int64_t> examples) {
  Split split;
  for (const IdxArray& field : whole.fields) {
    IdxArray& part = split.fields.emplace_back(IdxArray{field.shape});
    part.shape[0] = std::ssize(examples);
    std::visit(
        [&]<class Elements>(const Elements& elements) {
          const int64_t width = std::ssize(elements) / whole.size();
          Elements chosen(examples.size() * width);
          for (size_t i = 0; i < examples.size(); ++i) {
            std::copy_n(&elements[examples[i] * width], width, &chosen[i * width]);
          }
          part.values = std::move(chosen);
        },
        field.values);
  }
  return split;
}

/// Of the labels alone, so that a file is still known when its features have been spoilt.
std::string digest_of_labels(const Split& split) {
  const IdxArray& labels = split.fields[labels_field];
  Hash hash;
  for (int64_t i = 0, count = element_count(labels.shape); i < count; ++i) {
    const auto label = float(labels[i]);
    hash.add(std::as_bytes(std::span(&label, 1)));
  }
  return fmt::format("{:016x}", hash.value());
}

/// In f32, which a program that saves the table again keeps.
std::vector<uint32_t> hashes_of_examples(const Split& split) {
  std::vector<uint32_t> hashes;
  for (int64_t example = 0; example < split.size(); ++example) {
    Hash hash;
    for (const IdxArray& field : split.fields) {
      std::vector<float> values(element_count(field.shape) / split.size());
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        values[i] = float(field[example * std::ssize(values) + i]) + 0.0F;  // which is never -0
      }
      hash.add(std::as_bytes(std::span(values)));
    }
    hashes.push_back(uint32_t(hash.value() ^ (hash.value() >> 32)) >> 1);
  }
  return hashes;
}

}  // namespace

// Shuffled, since files are often sorted by label, and always alike, so that runs with other seeds
// are tested on the same examples.
void hold_out(Split whole, bool test_only, Dataset& data) {
  constexpr int64_t one_in = 5;
  const int64_t size = whole.size();
  const std::string digest = digest_of_labels(whole);
  if (test_only && digest != data.preparation.split_digest) {
    data.test = std::move(whole);
    leave_out_seen(data);
    if (data.test.size() < size) return;
    data.notes.emplace_back("all its examples are tested, since training did not split this data");
    return;
  }
  require(size >= one_in, "{}: {} examples are too few to train on some and test on the others",
          data.source, size);
  std::vector<int64_t> order = in_order(size);
  Random random(0, stream_named("split"));
  for (int64_t i = size - 1; i > 0; --i) std::swap(order[i], order[random.below(i + 1)]);
  data.test = examples_at(whole, std::span(order).first(size / one_in));
  if (!test_only) data.train = examples_at(whole, std::span(order).subspan(size / one_in));
  data.preparation.split_digest = digest;
  data.notes.emplace_back("a fixed random fifth of the examples is held out for testing");
}

void remember_training_examples(Dataset& data) {
  std::vector<uint32_t> hashes = hashes_of_examples(data.train);
  std::ranges::sort(hashes);
  std::vector<uint32_t> all;
  std::ranges::set_union(hashes, data.preparation.seen, std::back_inserter(all));
  data.preparation.seen = std::move(all);
}

void leave_out_seen(Dataset& data) {
  const std::vector<uint32_t>& seen = data.preparation.seen;
  if (seen.empty()) return;
  const auto share_with_over = [&](const std::vector<uint32_t>& hashes, size_t twins) {
    const auto count = std::ranges::count_if(
        hashes, [&](uint32_t hash) { return std::ranges::equal_range(seen, hash).size() > twins; });
    return double(count) / double(hashes.size());
  };
  // A new example has a twin in training about as often as a training example has.
  const double chance = share_with_over(seen, 1);
  const std::vector<uint32_t> hashes = hashes_of_examples(data.test);
  if (chance > 0.5 || share_with_over(hashes, 0) <= std::min(3 * chance, (1 + chance) / 2)) return;
  std::multiset<uint32_t> unmet(seen.begin(), seen.end());
  std::vector<int64_t> fresh;
  for (int64_t i = 0; i < std::ssize(hashes); ++i) {
    if (unmet.extract(hashes[i]).empty()) fresh.push_back(i);
  }
  data.test_was_seen = fresh.empty();
  if (fresh.empty()) return;
  data.notes.push_back(fmt::format("left out: {} examples that the model was trained on",
                                   hashes.size() - fresh.size()));
  data.test = examples_at(data.test, fresh);
}

}  // namespace lockstep
