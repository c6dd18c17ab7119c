#include "harness/cli/check_output.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

namespace lockstep::cli {
namespace {

std::string title_of(const Result& result) {
  std::string title = result.case_id;
  if (!result.layer.empty()) title += fmt::format(", layer {} ({})", result.layer, result.op);
  if (!result.saved_on.empty()) title += ", saved on " + result.saved_on + ",";
  const bool has_row = result.kernel.find('/') != std::string::npos;
  const std::string& where = has_row ? result.kernel : result.backend;
  return where.empty() ? title : fmt::format("{} on {}", title, where);
}

/// One broken row fails hundreds of cases, so only the first few of each are spelled out.
void print_failures(Console& console, const CheckReport& report, const Rerun& rerun) {
  constexpr int64_t shown_per_row = 2;
  std::map<std::string, int64_t> failures;
  for (const Result& result : report.results) {
    if (!result.judgement.failed()) continue;
    // In a network every guilty layer is named.
    const std::string row =
        result.case_id.starts_with(whole_network)
            ? title_of(result)
            : fmt::format("{} on {}", result.op,
                          result.kernel.empty() ? result.backend : result.kernel);
    if (++failures[row] > shown_per_row) continue;
    std::vector<std::string> details = details_with_cause(result.judgement);
    details.push_back("rerun: " + rerun(result));
    console.verdict("FAIL", title_of(result), details);
  }
  for (const auto& [row, count] : failures) {
    if (count <= shown_per_row) continue;
    console.verdict("FAIL", fmt::format("{} more of {}", count - shown_per_row, row));
  }
}

void print_backend(Console& console, const CheckReport& report, const Target& target) {
  if (!target.backend) return console.line("  {:<7} skipped: {}", target.name, target.reason);
  std::array<int64_t, 5> counts{};
  double used = 0;
  for (const Result& result : report.results) {
    if (result.backend != target.name) continue;
    ++counts[size_t(result.judgement.status)];
    if (result.judgement.status == Status::pass) used = std::max(used, result.judgement.used);
  }
  const int64_t known = counts[size_t(Status::known)];
  console.line(
      "  {:<7} {} passed, {} failed, {} declined{}; at most {:.0f}% of a tolerance used; {}",
      target.name, counts[size_t(Status::pass)], counts[size_t(Status::fail)],
      counts[size_t(Status::declined)],
      known > 0 ? fmt::format(", {} known deviations", known) : "", 100 * used,
      target.backend->describe().at("device"));
}

}  // namespace

std::vector<std::string> details_with_cause(const Judgement& judgement) {
  std::vector<std::string> details = judgement.details;
  if (!judgement.mismatch || judgement.mismatch->diagnosis.finding.empty()) return details;
  const Diagnosis& diagnosis = judgement.mismatch->diagnosis;
  auto at =
      std::ranges::find_if(details, [](const auto& line) { return line.starts_with("worst:"); });
  at = details.insert(at == details.end() ? at : at + 1, diagnosis.headline());
  if (!diagnosis.advice.empty()) details.insert(at + 1, "try: " + diagnosis.advice);
  return details;
}

void print_report(Console& console, const CheckReport& report, const std::vector<Target>& targets,
                  const Rerun& rerun) {
  const int64_t passed = report.count(Status::pass);
  const int64_t failed = report.count(Status::fail);
  switch (report.verdict()) {
    case Verdict::pass:
      console.verdict("PASS", fmt::format("{} checks of {} cases", passed, report.cases));
      break;
    case Verdict::fail:
      console.verdict("FAIL", fmt::format("{} of {} checks", failed, passed + failed));
      break;
    case Verdict::error:
      console.verdict("ERROR", "some cases could not be checked", report.errors);
      break;
    case Verdict::inconclusive:
      if (report.count(Status::known) > 0) {
        console.verdict("NONE", "nothing passed: all that ran are known deviations");
        break;
      }
      console.verdict("NONE", fmt::format("nothing was checked: no kernel ran any of the {} cases",
                                          report.cases));
      break;
  }
  print_failures(console, report, rerun);
  for (const std::string& warning : report.warnings) console.warning(warning);
  for (const Target& target : targets) print_backend(console, report, target);
}

void add_to_json(Json& document, const CheckReport& report, const std::vector<Target>& targets,
                 const Rerun& rerun) {
  constexpr std::array status_names{"pass", "fail", "declined", "unavailable", "known"};
  for (const Target& target : targets) {
    document["environment"]["backends"][target.name] =
        target.backend ? Json(target.backend->describe()) : Json{{"unavailable", target.reason}};
  }
  document["errors"] = report.errors;
  document["warnings"] = report.warnings;
  Json results = Json::array();
  for (const Result& result : report.results) {
    const Judgement& judgement = result.judgement;
    Json entry{{"case", result.case_id},
               {"op", result.op},
               {"backend", result.backend},
               {"kernel", result.kernel},
               {"status", status_names[size_t(judgement.status)]}};
    if (!result.layer.empty()) entry["layer"] = result.layer;
    if (!result.saved_on.empty()) entry["saved_on"] = result.saved_on;
    if (judgement.status == Status::pass || judgement.mismatch) {
      entry["used"] = json_number(judgement.used);
    }
    if (!judgement.details.empty()) entry["details"] = details_with_cause(judgement);
    if (const auto& mismatch = judgement.mismatch) {
      entry["worst"] = {{"tensor", judgement.tensor},
                        {"index", mismatch->worst},
                        {"expected", json_number(mismatch->expected)},
                        {"actual", json_number(mismatch->actual)}};
      add_error_map(entry, mismatch->diagnosis.map);
    }
    if (judgement.mismatch || judgement.status == Status::fail) {
      entry["cause"] =
          to_string(judgement.mismatch ? judgement.mismatch->diagnosis.cause : Cause::unknown);
    }
    entry["rerun"] = rerun(result);
    results.push_back(std::move(entry));
  }
  document["results"] = std::move(results);
}

}  // namespace lockstep::cli
