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

bool covers(const KnownDeviation& known, const Result& result) {
  return std::ranges::count(known.ops, result.op) > 0 &&
         std::ranges::count(known.kernels, result.kernel) > 0 &&
         (known.any_case || matches(result.case_id, known.cases));
}

bool explains(const KnownDeviation& known, const Judgement& judgement) {
  // A wrong value takes two lines. Any more are about something else, such as a stray write.
  const size_t lines = judgement.mismatch ? 2 : 1;
  return judgement.details.size() == lines && judgement.used <= known.ceiling &&
         join(judgement.details, "\n").find(known.finding) != std::string::npos;
}

}  // namespace

std::vector<KnownDeviation> load_known_deviations(const Setting& file) {
  file.allow_only({"deviation"});
  std::vector<KnownDeviation> deviations;
  if (!file.find("deviation")) return deviations;
  for (const Setting& table : file.at("deviation").items()) {
    table.allow_only(
        {"op", "kernel", "case", "any_case", "finding", "ceiling", "reason", "seen_with"});
    if (!table.find("finding") && !table.find("ceiling")) {
      table.reject("give a 'finding' or a 'ceiling', or any failure would count as this one");
    }
    KnownDeviation known{
        .place = table.place,
        .ops = texts_of(table.at("op")),
        .kernels = texts_of(table.at("kernel")),
        .cases = texts_of(table.at("case")),
        .any_case = table.flag_or("any_case", false),
        .finding = table.find("finding") ? filled(table.at("finding")) : "times the tolerance",
        .reason = filled(table.at("reason")),
        .seen_with = filled(table.at("seen_with"))};
    known.ceiling = table.real_or("ceiling", known.ceiling);
    for (const std::string& op : known.ops) table.at("op").blame([&] { find_op(op); });
    deviations.push_back(std::move(known));
  }
  return deviations;
}

std::vector<std::string> apply_known_deviations(const std::vector<KnownDeviation>& deviations,
                                                std::vector<Result>& results) {
  std::vector<std::string> warnings;
  for (const KnownDeviation& known : deviations) {
    bool passes = false;
    bool deviates = false;
    for (Result& result : results) {
      if (!covers(known, result)) continue;
      Judgement& judgement = result.judgement;
      passes |= judgement.status == Status::pass && matches(result.case_id, known.cases);
      deviates |= judgement.failed() || judgement.status == Status::known;
      if (!judgement.failed() || !explains(known, judgement)) continue;
      judgement.status = Status::known;
      judgement.details.push_back(fmt::format("known: {} ({})", known.reason, known.seen_with));
    }
    if (!passes || deviates) continue;
    warnings.push_back(
        fmt::format("{}: the selected cases of this deviation, seen with {}, pass here",
                    known.place, known.seen_with));
  }
  return warnings;
}

}  // namespace lockstep
