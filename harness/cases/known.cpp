#include "harness/cases/known.hpp"

#include <algorithm>

#include "engine/base/text.hpp"
#include "harness/cases/catalog.hpp"

namespace lockstep {
namespace {

const std::string& filled(const Setting& setting) {
  if (setting.text().empty()) setting.reject(fmt::format("'{}' is empty", setting.name));
  return setting.text();
}

/// A list of texts, or one alone.
std::vector<std::string> texts_of(const Setting& setting) {
  if (setting.is<std::string>()) return {filled(setting)};
  std::vector<std::string> texts;
  for (const Setting& item : setting.items()) texts.push_back(filled(item));
  if (texts.empty()) setting.reject(fmt::format("'{}' is empty", setting.name));
  return texts;
}

std::optional<double> number_of(const Setting& table, const char* key) {
  const Setting* given = table.find(key);
  return given ? std::optional(given->real()) : std::nullopt;
}

bool is_about(const KnownDeviation& known, const Result& result) {
  return std::ranges::count(known.ops, result.op) > 0 &&
         std::ranges::count(known.kernels, result.kernel) > 0;
}

/// To the four digits that a report shows.
bool is_value(std::optional<double> listed, double value) {
  if (!listed || *listed == value) return true;
  if (std::isnan(*listed)) return std::isnan(value);
  return std::isfinite(*listed) && std::abs(value - *listed) <= 5e-4 * std::abs(*listed);
}

bool describes(const KnownDeviation& known, const Finding& finding) {
  const bool of_values = known.expected || known.got || known.ceiling || known.absolute;
  return (!of_values || finding.rule == Rule::values) &&
         (known.output.empty() || known.output == finding.tensor) &&
         is_value(known.expected, finding.expected) && is_value(known.got, finding.actual) &&
         (!known.ceiling || finding.used <= *known.ceiling) &&
         (!known.absolute || finding.excess <= *known.absolute) &&
         finding.message.find(known.text) != std::string::npos;
}

bool is_over(const KnownDeviation& known, const std::vector<Result>& results) {
  bool passes = false;
  for (const Result& result : results) {
    if (!is_about(known, result) || !matches(result.case_id, known.cases)) continue;
    if (result.judgement.failed()) return false;
    passes |= result.judgement.status == Status::pass;
  }
  return passes;
}

void excuse(const std::vector<const KnownDeviation*>& deviations, Result& result) {
  Judgement& judgement = result.judgement;
  std::vector<Finding> left = judgement.findings;
  std::vector<std::string> reasons;
  for (const KnownDeviation* known : deviations) {
    if (!is_about(*known, result)) continue;
    if (!known->any_case && !matches(result.case_id, known->cases)) continue;
    const auto first =
        std::ranges::find_if(left, [&](const auto& f) { return describes(*known, f); });
    if (first == left.end()) continue;
    // A second run may show it again, but another output or rule is another deviation.
    std::erase_if(left, [&, one = *first](const Finding& finding) {
      return finding.tensor == one.tensor && finding.rule == one.rule && describes(*known, finding);
    });
    reasons.push_back(fmt::format("known: {} ({})", known->reason, known->seen_with));
  }
  if (reasons.empty()) return;
  judgement.details.insert(judgement.details.end(), reasons.begin(), reasons.end());
  if (left.empty()) {
    judgement.status = Status::known;
  } else {
    judgement.details.push_back("not known: " + join(split(left[0].message, "\n"), "; "));
  }
}

}  // namespace

std::vector<KnownDeviation> load_known_deviations(const Setting& file) {
  file.allow_only({"deviation"});
  std::vector<KnownDeviation> deviations;
  if (!file.find("deviation")) return deviations;
  for (const Setting& table : file.at("deviation").items()) {
    table.allow_only({"op", "kernel", "case", "any_case", "output", "expected", "got", "ceiling",
                      "absolute", "finding", "reason", "seen_with"});
    KnownDeviation known{.place = table.place,
                         .ops = texts_of(table.at("op")),
                         .kernels = texts_of(table.at("kernel")),
                         .cases = texts_of(table.at("case")),
                         .any_case = table.flag_or("any_case", false),
                         .output = table.find("output") ? filled(table.at("output")) : "",
                         .expected = number_of(table, "expected"),
                         .got = number_of(table, "got"),
                         .ceiling = number_of(table, "ceiling"),
                         .absolute = number_of(table, "absolute"),
                         .text = table.find("finding") ? filled(table.at("finding")) : "",
                         .reason = filled(table.at("reason")),
                         .seen_with = filled(table.at("seen_with"))};
    if (!known.expected && !known.got && !known.ceiling && !known.absolute && known.text.empty()) {
      table.reject(
          "give one of 'expected', 'got', 'ceiling', 'absolute' and 'finding', or any failure "
          "would count as this one");
    }
    // Stored files may spell the word either way, as they do in JSON and goldens.
    if (const size_t at = known.text.find("allowance"); at != std::string::npos) {
      known.text.replace(at, 9, "tolerance");
    }
    for (const std::string& op : known.ops) table.at("op").blame([&] { find_op(op); });
    deviations.push_back(std::move(known));
  }
  return deviations;
}

std::vector<std::string> apply_known_deviations(const std::vector<KnownDeviation>& deviations,
                                                std::vector<Result>& results) {
  std::vector<std::string> warnings;
  std::vector<const KnownDeviation*> current;
  for (const KnownDeviation& known : deviations) {
    if (!is_over(known, results)) {
      current.push_back(&known);
      continue;
    }
    warnings.push_back(
        fmt::format("{}: the selected cases of this deviation, seen with {}, pass here",
                    known.place, known.seen_with));
  }
  for (Result& result : results) {
    if (result.judgement.status == Status::fail) excuse(current, result);
  }
  return warnings;
}

}  // namespace lockstep
