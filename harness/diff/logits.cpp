#include "harness/diff/logits.hpp"

#include <algorithm>
#include <cmath>

#include "engine/base/text.hpp"
#include "harness/diff/roles.hpp"
#include "harness/tensors/other_files.hpp"
#include "harness/tensors/tensor_reader.hpp"

namespace lockstep {
namespace {

/// The sum of a softmax, taken a piece at a time relative to the largest logit so far.
struct RunningSoftmax {
  double largest = -HUGE_VAL;
  int64_t top = -1;
  double sum = 0;
  bool broken = false;

  /// Returns the factor by which earlier terms have shrunk.
  double raise(std::span<const double> logits, int64_t first) {
    const double before = largest;
    for (size_t i = 0; i < logits.size(); ++i) {
      broken = broken || !(logits[i] < HUGE_VAL);
      if (logits[i] > largest) std::tie(largest, top) = std::pair(logits[i], first + int64_t(i));
    }
    const double factor = largest > before ? std::exp(before - largest) : 1;
    sum *= factor;
    return factor;
  }

  double add(double logit) {
    const double term = logit == -HUGE_VAL ? 0 : std::exp(logit - largest);
    sum += term;
    return term;
  }
};

/// KL = sum(p * (e - a)) - logsumexp(e) + logsumexp(a), for logits e and a, and p = softmax(e).
struct LogitsRow {
  RunningSoftmax expected;
  RunningSoftmax actual;
  double weighted = 0;

  void add(std::span<const double> e, std::span<const double> a, int64_t first) {
    const double factor = expected.raise(e, first);
    weighted = factor > 0 ? weighted * factor : 0;
    actual.raise(a, first);
    for (size_t i = 0; i < e.size(); ++i) {
      actual.add(a[i]);
      if (const double p = expected.add(e[i]); p > 0) weighted += p * (e[i] - a[i]);
    }
  }

  void add_to(LogitsReport& report) const {
    const int64_t row = report.rows++;
    const bool broken = expected.broken || actual.broken || expected.top < 0 || actual.top < 0;
    const bool same = !broken && expected.top == actual.top;
    report.same_top += int64_t(same);
    if (!same && report.first_other_top < 0) report.first_other_top = row;
    report.broken += int64_t(broken);
    if (broken) return;
    const double kl = std::max(0.0, weighted / expected.sum + (actual.largest - expected.largest) +
                                        std::log(actual.sum / expected.sum));
    report.mean_kl += kl;
    if (kl > report.max_kl) std::tie(report.max_kl, report.max_kl_row) = std::pair(kl, row);
  }
};

LogitsReport measure_logits(const DumpTensor& expected, const DumpTensor& actual) {
  constexpr int64_t block = 1 << 13;
  const int64_t classes = expected.shape.back();
  const int64_t count = expected.count();
  LogitsReport report{expected.name};
  std::array readers{TensorReader(expected), TensorReader(actual)};
  std::array<std::vector<double>, 2> values;
  LogitsRow row;
  for (int64_t first = 0; first < count; first += block) {
    const int64_t size = std::min(block, count - first);
    for (size_t side = 0; side < 2; ++side) {
      values[side].resize(size);
      readers[side].read(first, values[side]);
    }
    for (int64_t at = 0; at < size;) {
      const int64_t column = (first + at) % classes;
      const int64_t length = std::min(classes - column, size - at);
      row.add(std::span(values[0]).subspan(at, length), std::span(values[1]).subspan(at, length),
              column);
      at += length;
      if (column + length == classes) std::exchange(row, {}).add_to(report);
    }
  }
  report.mean_kl =
      report.rows > report.broken ? report.mean_kl / double(report.rows - report.broken) : NAN;
  return report;
}

bool has_rows_of_logits(const Matching::Pair& pair) {
  if (!pair.actual || pair.expected->count() == 0 || pair.expected->sketch) return false;
  std::array shapes{pair.expected->shape, pair.actual->shape};
  const bool classes = !shapes[0].empty() && shapes[0].back() > 1;
  for (Shape& shape : shapes) std::erase(shape, 1);
  return classes && shapes[0] == shapes[1] && is_float(pair.expected->type) &&
         is_float(pair.actual->type) && !pair.expected->complex;
}

/// A head is the classifier only if `at_the_end`, since blocks have layers of those names too.
bool names_logits(const std::string& name, bool at_the_end) {
  using formats::has_word;
  if (has_word(name,
               "weight weights bias kernel grad grads gradient input inputs attn attention qk "
               "router gate")) {
    return false;
  }
  const std::string bare = fmt::format("/{}", bare_name(name));
  return has_word(name, "logit logits logprobs") || bare.find("/lm/head") != std::string::npos ||
         bare == "/result/output" ||  // llama.cpp's
         (at_the_end && (bare == "/fc" || bare == "/head" || bare == "/head/fc" ||
                         bare.ends_with("/classifier")));
}

}  // namespace

std::optional<LogitsReport> compare_logits(const Matching& matching, const std::string& named) {
  bool at_the_end = true;
  std::vector<std::string> names;
  for (auto pair = matching.pairs.rbegin(); pair != matching.pairs.rend(); ++pair) {
    const std::string& name = pair->expected->name;
    if (named.empty()) {
      if (has_rows_of_logits(*pair) &&
          (names_logits(name, at_the_end) || names_logits(pair->actual->name, at_the_end))) {
        return measure_logits(*pair->expected, *pair->actual);
      }
      at_the_end = at_the_end &&
                   (matching.order_is_guess || names_the_output(name) || pair->expected->attribute);
    } else if (name == named) {
      require(!pair->expected->sketch, "--logits: the golden has only a sketch of '{}'", name);
      require(has_rows_of_logits(*pair),
              "--logits: '{}' needs floats of one shape on both sides, with two classes or more",
              name);
      return measure_logits(*pair->expected, *pair->actual);
    } else {
      names.push_back(name);
    }
  }
  if (named.empty()) return {};
  const std::string close = nearest(named, names);
  fail("--logits: the expected dump has no tensor '{}'{}", named,
       close.empty() ? "" : fmt::format("; did you mean '{}'?", close));
}

std::string describe(const LogitsReport& report) {
  std::string text = fmt::format("logits ({}): top-1 agrees in {} of {} rows", report.name,
                                 report.same_top, report.rows);
  if (report.first_other_top >= 0) text += fmt::format(" (not in row {})", report.first_other_top);
  if (report.broken < report.rows) {
    text += fmt::format("; KL divergence {:.2g} on average, {:.2g} at most", report.mean_kl,
                        report.max_kl);
  }
  if (report.broken > 0) text += fmt::format("; NaN or infinity spoils {}", report.broken);
  return text;
}

Json to_json(const LogitsReport& report) {
  const bool any = report.broken < report.rows;
  return {
      {"name", report.name},
      {"rows", report.rows},
      {"top1_agreement", double(report.same_top) / double(report.rows)},
      {"first_disagreement", report.first_other_top < 0 ? Json() : Json(report.first_other_top)},
      {"non_finite_rows", report.broken},
      {"kl_mean", any ? json_number(report.mean_kl) : Json()},
      {"kl_max", any ? json_number(report.max_kl) : Json()},
      {"kl_max_row", any ? Json(report.max_kl_row) : Json()}};
}

}  // namespace lockstep
