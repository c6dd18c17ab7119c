#include "harness/cases/generator.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

// In the order of Generator::Kind. The last two kinds are chosen by their own keys.
const std::vector<std::string> kind_names{"normal", "uniform", "integers", "sorted", "wide"};

std::vector<double> numbers_in(const Setting& list) {
  std::vector<double> numbers;
  for (const Setting& item : list.items()) numbers.push_back(item.real());
  if (numbers.empty()) list.reject(fmt::format("'{}' is empty", list.name));
  return numbers;
}

void draw(const Generator& generator, Random random, std::span<double> values) {
  using enum Generator::Kind;
  switch (generator.kind) {
    case normal:
    case sorted:
      return random.fill_normal(values);
    case uniform:
      return random.fill_uniform(values, -1, 1);
    case integers:
      random.fill_uniform(values, 0, 5);
      for (double& value : values) value = double(int64_t(value) - 2);
      return;
    case wide:
      random.fill_uniform(values, -6, 6);
      for (double& value : values) value = std::pow(10.0, value);
      return;
    case indices:
      random.fill_uniform(values, 0, double(generator.below));
      for (double& value : values) value = double(int64_t(value));
      return;
    case pattern:
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = generator.values[i / generator.run % generator.values.size()];
      }
      return;
  }
}

}  // namespace

const std::vector<std::string>& Generator::keys() {
  static const std::vector<std::string> names{"data",   "mean", "spread", "below",
                                              "values", "run",  "plant"};
  return names;
}

void Generator::configure(const Setting& table) {
  const Setting* data = table.find("data");
  const Setting* limit = table.find("below");
  const Setting* given = table.find("values");
  if (int(data != nullptr) + int(limit != nullptr) + int(given != nullptr) > 1) {
    table.reject("give only one of 'data', 'below' and 'values'");
  }
  if (data) *this = {.kind = Kind(data->choice(kind_names))};
  if (limit) *this = {.kind = Kind::indices, .below = limit->integer(1)};
  if (given) *this = {.kind = Kind::pattern, .values = numbers_in(*given)};
  if (const Setting* length = table.find("run")) {
    if (kind != Kind::pattern) length->reject("'run' needs 'values'");
    run = length->integer(1);
  }
  mean = table.real_or("mean", mean);
  spread = table.real_or("spread", spread);
  if (!std::isfinite(mean) || !std::isfinite(spread)) {
    table.reject("'mean' and 'spread' must be finite");
  }
  if (const Setting* plant = table.find("plant")) planted = numbers_in(*plant);
}

std::vector<double> Generator::elements(int64_t count, Random random) const {
  std::vector<double> elements(count);
  draw(*this, random, elements);
  for (double& element : elements) element = mean + spread * element;
  if (kind == Kind::sorted) std::ranges::sort(elements);
  const auto gaps = std::ssize(planted) - 1;
  for (int64_t i = 0; i <= gaps; ++i) {
    elements[gaps == 0 ? count - 1 : (count - 1) * i / gaps] = planted[i];
  }
  return elements;
}

Tensor Generator::stored_as(const TensorType& type, std::vector<double> elements) {
  if (!is_real(type.dtype)) {
    for (const double element : elements) {
      require(element == std::floor(element) && std::abs(element) < 0x1p31,
              "an input of integers cannot hold {}", element);
    }
  }
  return {type, std::move(elements)};
}

bool Generator::correlated() const {
  return kind == Kind::sorted || kind == Kind::wide || kind == Kind::pattern || spread == 0;
}

std::string Generator::signature() const {
  std::string text = kind == Kind::indices   ? fmt::format("below {}", below)
                     : kind == Kind::pattern ? "values"
                                             : kind_names[size_t(kind)];
  for (const double value : values) text += fmt::format(" {}", value);
  if (run > 1) text += fmt::format(" run {}", run);
  text += fmt::format(" * {} + {}", spread, mean);
  for (const double value : planted) text += fmt::format(" plant {}", value);
  return text;
}

bool fill_in(Setting& setting, int64_t n) {
  bool found = false;
  if (setting.is<std::string>() && setting.name != "name") {
    const std::string& text = setting.text();
    const bool multiple = text.size() == 2 && text[0] >= '2' && text[0] <= '9' && text[1] == 'n';
    found = multiple || text == "n";
    if (found) setting.value = multiple ? (text[0] - '0') * n : n;
  }
  for (Setting& child : setting.children) found |= fill_in(child, n);
  return found;
}

}  // namespace lockstep
