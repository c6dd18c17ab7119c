#include "harness/cli/merge_output.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "engine/base/text.hpp"
#include "harness/merge/results.hpp"

namespace lockstep::cli {
namespace {

using Names = std::vector<std::string>;

std::string row_of(const Json& result) {
  const std::string kernel = result.at("kernel");
  return kernel.find('/') != std::string::npos ? kernel : result.at("backend").get<std::string>();
}

std::string case_of(const Json& result) {
  std::string name = result.value("call", result.at("case").get<std::string>());
  if (!result.contains("layer")) return name;
  return fmt::format("{}, layer {} ({})", name, result.value("layer", ""), result.value("op", ""));
}

/// The devices on which the case passes and nothing of it fails.
Names passing_devices(const Json& results, const Json& failure) {
  std::set<std::string> passing;
  std::set<std::string> failing;
  for (const Json& result : results) {
    if (result["case"] != failure["case"] || result["backend"] == "ref") continue;
    if (result["status"] == "pass") passing.insert(result.value("device", ""));
    if (merge::failed(result)) failing.insert(result.value("device", ""));
  }
  Names devices;
  std::ranges::set_difference(passing, failing, std::back_inserter(devices));
  return devices;
}

void print_failures(Console& console, const Json& results) {
  constexpr int64_t shown_per_row = 2;
  std::map<std::string, int64_t> failures;
  for (const Json& result : results) {
    if (!merge::failed(result)) continue;
    const std::string row = row_of(result);
    const std::string place =
        (row.empty() ? "" : " on " + row) +
        (result.contains("device") ? fmt::format(" ({})", result.value("device", "")) : "");
    const bool in_network = result.value("case", "").starts_with("network/");
    const std::string group = in_network ? case_of(result) : result.value("op", "");
    if (++failures[group + place] > shown_per_row) continue;
    Names details = result.value("details", Names());
    const Names passing = passing_devices(results, result);
    if (!passing.empty()) details.push_back("passes on: " + join(passing));
    if (!result.value("rerun", "").empty()) {
      details.push_back("rerun: " + result.value("rerun", ""));
    }
    console.verdict("FAIL", case_of(result) + place, details);
  }
  for (const auto& [group, count] : failures) {
    if (count <= shown_per_row) continue;
    console.verdict("FAIL", fmt::format("{} more of {}", count - shown_per_row, group));
  }
}

struct Tally {
  int64_t passed = 0;
  int64_t failed = 0;
  int64_t declined = 0;
  int64_t known = 0;
  double used = 0;

  void add(const Json& result) {
    const std::string status = result.at("status");
    failed += int(merge::failed(result));
    declined += int(status == "declined");
    known += int(status == "known");
    if (status != "pass") return;
    ++passed;
    if (result.value("used", Json()).is_number()) used = std::max(used, result.value("used", 0.0));
  }
};

void print_device(Console& console, const Json& document, const Json& device) {
  const std::string label = device["label"];
  const Json& shards = document["shards"];
  const auto count = std::count_if(shards.begin(), shards.end(),
                                   [&](const Json& shard) { return shard["device"] == label; });
  console.line("{}: {}, from {} file{}", label, device.value("verdict", ""), count,
               count > 1 ? "s" : "");
  for (const auto& [name, backend] : device["environment"].at("backends").items()) {
    if (backend.contains("unavailable")) {
      console.line("  {:<7} skipped: {}", name, backend.value("unavailable", ""));
    } else if (!document.contains("calls")) {
      Tally tally;
      for (const Json& result : document["results"]) {
        if (result["backend"] == name && result.value("device", label) == label) tally.add(result);
      }
      console.line(
          "  {:<7} {} passed, {} failed, {} declined{}; at most {:.0f}% of a tolerance used", name,
          tally.passed, tally.failed, tally.declined,
          tally.known > 0 ? fmt::format(", {} known deviations", tally.known) : "",
          100 * tally.used);
    }
  }
}

}  // namespace

void print_merged(Console& console, const Json& document, const std::string& verdict) {
  Tally all;
  for (const Json& result : document["results"]) {
    // Everything after this relies on these keys.
    for (const char* key : {"case", "op", "backend", "kernel"}) result.at(key).get<std::string>();
    all.add(result);
  }
  const bool fuzzed = document.contains("calls");
  const std::string extent = fuzzed ? fmt::format("{} calls", document.value("calls", int64_t(0)))
                                    : fmt::format("{} checks", all.passed + all.failed);
  if (verdict == "pass") console.verdict("PASS", extent);
  if (verdict == "fail") console.verdict("FAIL", fmt::format("{} of {}", all.failed, extent));
  if (verdict == "error") {
    console.verdict("ERROR", "some cases could not be checked", document["errors"]);
  }
  if (verdict == "inconclusive") {
    console.verdict("NONE",
                    fuzzed ? "a device or a named op ran no call" : "a device checked nothing");
  }
  print_failures(console, document["results"]);
  for (const Json& warning : document["warnings"]) console.warning(warning);
  for (const Json& device : document["devices"]) print_device(console, document, device);
}

}  // namespace lockstep::cli
