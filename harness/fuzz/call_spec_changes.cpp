// Nothing here knows any op: a change is tried, and kept if the op's shape rule accepts it.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>
#include <utility>

#include "harness/fuzz/call_spec.hpp"

namespace lockstep {
namespace {

template <class List>
auto& one_of(List& list, Random& random) {
  return list[random.below(std::ssize(list))];
}

/// Mostly small, and otherwise around the widths of vectors and groups.
int64_t any_size(Random& random) {
  const double kind = random.uniform();
  if (kind < 0.7) return 1 + random.below(9);
  if (kind < 0.85) return (int64_t{8} << random.below(6)) + random.below(3) - 1;
  return 1 + random.below(kind < 0.97 ? 70 : 1100);
}

void change_a_size(CallSpec& spec, Random& random) {
  const Shape& shape = one_of(spec.inputs, random).shape;
  if (shape.empty()) return;
  const int64_t size = one_of(shape, random);
  const uint64_t some = random.word();
  uint64_t equal = 0;
  const std::vector<int64_t*> multiples = spec.multiples_of(size);
  for (size_t i = 0; i < multiples.size(); ++i) equal |= uint64_t(*multiples[i] == size) << i;
  const std::array choices{equal, ~uint64_t{0}, equal & some, some | random.word()};
  const uint64_t chosen = one_of(choices, random);
  spec.resize(size, any_size(random), chosen);
}

/// Adds a leading axis to the inputs that have the first one's rank, or takes it away for 0.
bool change_rank(CallSpec& spec, int64_t size) {
  const size_t rank = spec.inputs[0].shape.size();
  if (size == 0 && rank == 0) return false;
  for (CallSpec::Input& input : spec.inputs) {
    if (input.shape.size() != rank) continue;
    if (size > 0) input.shape.insert(input.shape.begin(), size);
    if (size == 0) input.shape.erase(input.shape.begin());
  }
  return true;
}

bool drop_optional_input(CallSpec& spec) {
  if (!spec.inputs.back().port->optional) return false;
  spec.inputs.pop_back();
  return true;
}

void change_the_inputs(CallSpec& spec, Random& random) {
  if (random.below(3) == 0 && drop_optional_input(spec)) return;
  change_rank(spec, random.below(4));
}

void change_an_attribute(CallSpec& spec, Random& random) {
  // What a NaN times padding gives is open, so special values stay with the case's attributes.
  if (spec.op->attributes.empty() || spec.special()) return;
  const AttributeDef& definition = one_of(spec.op->attributes, random);
  const auto whole = [&] {
    return int64_t(std::max(definition.min, -4.0)) + random.below(definition.min < -1 ? 10 : 5);
  };
  Attribute& value = spec.attributes[definition.name];
  if (auto* flag = std::get_if<bool>(&value)) *flag = !*flag;
  if (auto* number = std::get_if<int64_t>(&value)) *number = whole();
  if (auto* real = std::get_if<double>(&value)) {
    const std::array choices{std::get<double>(definition.value), random.uniform(), -*real,
                             *real * std::pow(10.0, random.uniform(-1, 1))};
    *real = one_of(choices, random);
  }
  if (auto* list = std::get_if<Shape>(&value)) {
    const int64_t way = list->empty() ? 0 : random.below(8);
    if (way == 0) list->push_back(whole());
    if (way == 1) list->pop_back();
    if (way == 2) std::swap(list->front(), one_of(*list, random));
    if (way == 3) std::ranges::fill(*list, whole());
    if (way > 3) one_of(*list, random) = whole();
  }
}

/// Only the case's own generator changes, so an input that has to be positive, say, keeps its own.
void change_the_values(CallSpec& spec, Random& random) {
  constexpr std::array kinds{"normal", "normal", "uniform", "integers", "sorted"};
  constexpr std::array means{0.0, 0.0, 0.0, 1.0, -1.0, 8.0, -30.0};
  constexpr std::array spreads{1.0, 1.0, 1.0, 1e-3, 0.1, 3.0, 20.0};
  spec.generator = {};
  set_key(spec.generator, "data", std::string(one_of(kinds, random)));
  const double spread = one_of(spreads, random);
  set_key(spec.generator, "spread", spread);
  set_key(spec.generator, "mean", one_of(means, random) * std::min(spread, 1.0));
}

/// Listed integers, such as lengths, are drawn anew from their own range.
void change_the_integers(CallSpec& spec, Random& random) {
  CallSpec::Input& input = one_of(spec.inputs, random);
  if (!input.port->integer || !input.generator.find("values") || spec.special()) return;
  Setting list = input.generator.at("values");
  const auto high = int64_t(std::ranges::max(list.children, {}, &Setting::real).real());
  const int64_t low =
      std::min<int64_t>(1, int64_t(std::ranges::min(list.children, {}, &Setting::real).real()));
  list.children.resize(13);
  for (Setting& item : list.children) item.value = low + random.below(high - low + 1);
  input.generator.children = {list};
}

/// Which of `count` sizes to change together, the largest sets first.
std::vector<uint64_t> subsets_of(size_t count) {
  std::vector<uint64_t> subsets;
  if (count <= 9) {
    for (uint64_t bits = 1; bits < uint64_t{1} << count; ++bits) subsets.push_back(bits);
  } else {
    subsets.push_back(~uint64_t{0});
    for (size_t i = 0; i < count; ++i) {
      subsets.push_back(~(uint64_t{1} << i));
      for (size_t j = 0; j <= i; ++j) subsets.push_back(uint64_t{1} << i | uint64_t{1} << j);
    }
  }
  std::ranges::stable_sort(subsets, std::greater(), [](uint64_t s) { return std::popcount(s); });
  return subsets;
}

/// Offers a change, which says whether it changed anything.
using Offer = std::function<bool(const std::function<bool(CallSpec&)>&)>;

void offer_smaller_sizes(CallSpec spec, const Offer& offer) {
  std::set<int64_t, std::greater<>> sizes;
  for (const CallSpec::Input& input : spec.inputs) {
    sizes.insert(input.shape.begin(), input.shape.end());
  }
  for (const int64_t size : sizes) {
    // Steps of a vector's width keep the remainder that a faulty tail depends on.
    const std::set<int64_t> smaller{1,         2,        3,        size / 2, size % 16,
                                    size - 16, size - 8, size - 4, size - 1};
    const std::vector<uint64_t> subsets = subsets_of(spec.multiples_of(size).size());
    for (const int64_t to : smaller) {
      if (to < 1 || to >= size) continue;
      int offered = 0;
      for (auto chosen = subsets.begin(); chosen != subsets.end() && offered < 8; ++chosen) {
        offered += int(offer([&](CallSpec& r) {
          r.resize(size, to, *chosen);
          return true;
        }));
      }
    }
  }
}

void offer_plainer_attributes(const CallSpec& spec, const Offer& offer) {
  for (const AttributeDef& definition : spec.op->attributes) {
    const std::string& key = definition.name;
    offer([&](CallSpec& r) {
      return !definition.required &&
             std::exchange(r.attributes[key], definition.value) != definition.value;
    });
    const auto* plain = std::get_if<Shape>(&definition.value);
    for (size_t i = 0; plain && i < plain->size(); ++i) {
      offer([&](CallSpec& r) {
        int64_t& entry = std::get<Shape>(r.attributes[key])[i];
        return entry-- > (*plain)[i];
      });
    }
  }
}

void offer_plainer_values(const CallSpec& spec, const Offer& offer) {
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    offer([&](CallSpec& r) { return erase_key(r.inputs[i].generator, "plant"); });
  }
  offer([](CallSpec& r) { return std::exchange(r.dy, std::nullopt).has_value(); });
  for (const char* key : {"mean", "spread"}) {
    offer([&](CallSpec& r) { return erase_key(r.generator, key); });
  }
  offer([](CallSpec& r) {
    if (r.generator.find("data") && r.generator.at("data").text() == "integers") return false;
    set_key(r.generator, "data", std::string("integers"));
    return true;
  });
}

}  // namespace

void vary(CallSpec& spec, Random& random) {
  constexpr std::array changes{change_a_size,       change_a_size,       change_a_size,
                               change_a_size,       change_an_attribute, change_an_attribute,
                               change_an_attribute, change_the_inputs,   change_the_integers};
  for (int64_t steps = 1 + random.below(10); steps > 0; --steps) {
    const auto change = one_of(changes, random);
    for (int attempt = 0; attempt < 6; ++attempt) {
      CallSpec changed = spec;
      change(changed, random);
      if (!changed.call()) continue;
      spec = std::move(changed);
      break;
    }
  }
  if (random.below(2) == 0 && !spec.special()) change_the_values(spec, random);
}

std::vector<CallSpec> simpler_than(const CallSpec& spec) {
  std::vector<CallSpec> simpler;
  const Offer offer = [&](const std::function<bool(CallSpec&)>& change) {
    CallSpec changed = spec;
    if (!change(changed) || !changed.call()) return false;
    simpler.push_back(std::move(changed));
    return true;
  };
  offer(drop_optional_input);
  offer([](CallSpec& r) { return change_rank(r, 0); });
  offer_plainer_attributes(spec, offer);
  offer_smaller_sizes(spec, offer);
  offer_plainer_values(spec, offer);
  return simpler;
}

}  // namespace lockstep
