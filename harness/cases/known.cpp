#include "harness/cases/known.hpp"

#include <algorithm>

#include "engine/base/text.hpp"
#include "harness/cases/catalog.hpp"
#include "harness/compare/places.hpp"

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

std::string text_or_none(const Setting& table, const char* key) {
  return table.find(key) ? filled(table.at(key)) : "";
}

std::string reason_in(const Setting& table, Reasons reasons) {
  const Setting& reason = table.at("reason");
  if (!split(reason.text(), " \t\r\n").empty()) return reason.text();
  if (reasons == Reasons::optional) return "";
  reason.reject("'reason' is empty: say why this failure is acceptable, or delete its entry");
}

KnownDeviation deviation_in(const Setting& table, Reasons reasons) {
  table.allow_only({"op", "kernel", "case", "id", "layer", "any_case", "output", "when", "rule",
                    "places", "expected", "got", "ceiling", "absolute", "error", "finding",
                    "message", "reason", "seen_with"});
  KnownDeviation known{.place = table.place,
                       .ops = texts_of(table.at("op")),
                       .kernels = texts_of(table.at("kernel")),
                       .layer = text_or_none(table, "layer"),
                       .any_case = table.flag_or("any_case", false),
                       .output = text_or_none(table, "output"),
                       .when = text_or_none(table, "when"),
                       .places = text_or_none(table, "places"),
                       .expected = number_of(table, "expected"),
                       .got = number_of(table, "got"),
                       .ceiling = number_of(table, "ceiling"),
                       .absolute = number_of(table, "absolute"),
                       .error = number_of(table, "error"),
                       .text = text_or_none(table, "finding"),
                       .message = text_or_none(table, "message"),
                       .reason = reason_in(table, reasons),
                       .seen_with = filled(table.at("seen_with"))};
  if (table.find("id")) known.ids = texts_of(table.at("id"));
  if (known.ids.empty() || table.find("case")) known.cases = texts_of(table.at("case"));
  if (table.find("rule")) known.rule = Rule(table.at("rule").choice(rule_names()));
  if (!known.places.empty() && !names_places(known.places)) {
    table.at("places").reject(R"('places' must be flat indices and ranges, such as "0-8, 17")");
  }
  if (!known.expected && !known.got && !known.ceiling && !known.absolute && !known.error &&
      known.text.empty() && known.message.empty()) {
    table.reject(
        "give one of 'expected', 'got', 'ceiling', 'absolute', 'error', 'finding' and 'message', "
        "or any "
        "failure would count as this one");
  }
  // Stored files may spell the word either way, as they do in JSON and goldens.
  if (const size_t at = known.text.find("allowance"); at != std::string::npos) {
    known.text.replace(at, 9, "tolerance");
  }
  for (const std::string& op : known.ops) table.at("op").blame([&] { find_op(op); });
  return known;
}

bool is_own_case(const KnownDeviation& known, const Result& result) {
  return std::ranges::count(known.ids, result.case_id) > 0 ||
         (!known.cases.empty() && matches(result.case_id, known.cases));
}

bool is_about(const KnownDeviation& known, const Result& result) {
  return std::ranges::count(known.ops, result.op) > 0 &&
         std::ranges::count(known.kernels, result.kernel) > 0 &&
         (known.layer.empty() || known.layer == result.layer);
}

/// To the four digits that a report shows.
bool is_value(std::optional<double> listed, double value) {
  if (!listed || *listed == value) return true;
  if (std::isnan(*listed)) return std::isnan(value);
  return std::isfinite(*listed) && std::abs(value - *listed) <= 5e-4 * std::abs(*listed);
}

bool describes(const KnownDeviation& known, const Finding& finding) {
  const bool of_values = known.expected || known.got || known.ceiling || known.absolute ||
                         known.error || !known.places.empty();
  // No limit on finite errors says anything of a NaN.
  const bool is_measured = finding.is_finite() || known.expected || known.got;
  return (!of_values || finding.rule == Rule::values) &&
         (!known.rule || known.rule == finding.rule) &&
         (known.when.empty() || known.when == finding.when) &&
         (known.places.empty() || places_lie_within(finding.places, known.places)) &&
         (!known.error || (is_measured && finding.error <= *known.error)) &&
         (known.output.empty() || known.output == finding.tensor) &&
         is_value(known.expected, finding.expected) && is_value(known.got, finding.actual) &&
         (!known.ceiling || finding.used <= *known.ceiling) &&
         (!known.absolute || finding.excess <= *known.absolute) &&
         (known.message.empty() || known.message == finding.message) &&
         finding.message.find(known.text) != std::string::npos;
}

bool is_over(const KnownDeviation& known, const std::vector<Result>& results) {
  bool passes = false;
  for (const Result& result : results) {
    if (!is_about(known, result) || !is_own_case(known, result)) continue;
    if (result.judgement.failed()) return false;
    passes |= result.judgement.status == Status::pass;
  }
  return passes;
}

void excuse(const std::vector<const KnownDeviation*>& deviations, Result& result) {
  Judgement& judgement = result.judgement;
  std::vector<Finding>& findings = judgement.findings;
  for (Finding& finding : findings) finding.excused = false;
  std::vector<std::string> reasons;
  for (const KnownDeviation* known : deviations) {
    if (!is_about(*known, result)) continue;
    if (!known->any_case && !is_own_case(*known, result)) continue;
    const auto first = std::ranges::find_if(
        findings, [&](const auto& f) { return !f.excused && describes(*known, f); });
    if (first == findings.end()) continue;
    // A second run may show it again, but another output or rule is another deviation.
    for (Finding& finding : findings) {
      finding.excused |= finding.tensor == first->tensor && finding.rule == first->rule &&
                         describes(*known, finding);
    }
    const std::string reason = fmt::format("known: {} ({})", known->reason, known->seen_with);
    if (std::ranges::count(reasons, reason) == 0) reasons.push_back(reason);
  }
  if (reasons.empty()) return;
  judgement.details.insert(judgement.details.end(), reasons.begin(), reasons.end());
  const auto left = std::ranges::find(findings, false, &Finding::excused);
  if (left == findings.end()) {
    judgement.status = Status::known;
  } else {
    judgement.details.push_back("not known: " + join(split(left->message, "\n"), "; "));
  }
}

}  // namespace

std::vector<KnownDeviation> load_known_deviations(const Setting& file, Reasons reasons) {
  file.allow_only({"deviation"});
  std::vector<KnownDeviation> deviations;
  if (!file.find("deviation")) return deviations;
  for (const Setting& table : file.at("deviation").items()) {
    deviations.push_back(deviation_in(table, reasons));
  }
  return deviations;
}

bool covers(const KnownDeviation& known, const Result& result, const Finding& finding) {
  return is_about(known, result) && is_own_case(known, result) && describes(known, finding);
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
