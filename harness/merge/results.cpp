#include "harness/merge/results.hpp"

#include <algorithm>
#include <array>

namespace lockstep::merge {
namespace {

bool is_gap(const Json& result) { return result.at("case") == "coverage"; }

bool ran(const Json& result) {
  return !is_gap(result) && result.at("status") != "declined" && result["status"] != "unavailable";
}

void add_once(Json& list, const Json& item) {
  if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

/// A gap in one shard's coverage is none if another shard fills it.
bool fills(const Part& part, const Json& gap) {
  const Json& results = part.document["results"];
  if (!gap.at("kernel").get<std::string>().empty()) {
    return std::any_of(results.begin(), results.end(), [&](const Json& result) {
      return result.at("kernel") == gap["kernel"] && result.at("op") == gap.at("op") && ran(result);
    });
  }
  bool busy = false;
  for (const Json& result : results) {
    if (result.at("backend") != gap.at("backend")) continue;
    if (is_gap(result) && result.at("kernel").get<std::string>().empty()) return false;
    busy |= ran(result);
  }
  return busy;
}

void add_gaps(const Run& run, Json& joined) {
  Json gaps = Json::array();
  for (const Part& part : run) {
    for (const Json& result : part.document["results"]) {
      if (is_gap(result)) add_once(gaps, result);
    }
    // Cases that could not be checked leave their rows idle, and are reported already.
    if (part.count == 1 || !joined["errors"].empty()) continue;
    for (const Json& row : part.document["shard"].value("idle_rows", Json::array())) {
      add_once(gaps, row);
    }
  }
  for (const Json& gap : gaps) {
    const auto filling = [&](const Part& part) { return fills(part, gap); };
    if (run.size() == 1 || std::ranges::none_of(run, filling)) joined["results"].push_back(gap);
  }
}

void add_count(Json& sum, const Json& count) {
  sum = (sum.is_null() ? 0 : sum.get<int64_t>()) + count.get<int64_t>();
}

void add_tallies(Json& all, const Json& fuzzed) {
  all["seed"] = fuzzed.at("seed");
  add_count(all["calls"], fuzzed.at("calls"));
  for (const auto& [op, calls] : fuzzed.at("ops").items()) add_count(all["ops"][op], calls);
  const Json backends = fuzzed.value("backends", Json::object());
  for (const auto& [name, tally] : backends.items()) {
    Json& sum = all["backends"][name];
    for (const char* key : {"calls", "checks", "known"}) add_count(sum[key], tally.at(key));
    sum["used"] = std::max(sum.value("used", 0.0), tally.at("used").get<double>());
  }
}

void add_notes(Json& all, const Json& more) {
  for (const char* key : {"errors", "warnings"}) {
    for (const Json& note : more.at(key)) add_once(all[key], note.get<std::string>());
  }
  if (more.contains("calls")) add_tallies(all, more);
}

const char* verdict_of(const Json& joined, const Json& selection) {
  const Json& results = joined["results"];
  if (!joined["errors"].empty()) return "error";
  if (std::any_of(results.begin(), results.end(), failed)) return "fail";
  if (!joined.contains("calls")) {
    const auto passed = [](const Json& result) { return result["status"] == "pass"; };
    return std::any_of(results.begin(), results.end(), passed) ? "pass" : "inconclusive";
  }
  for (const Json& op : selection.at("ops")) {
    if (joined.at("ops").value(op.get<std::string>(), 0) == 0) return "inconclusive";
  }
  return joined["calls"] > 0 ? "pass" : "inconclusive";
}

}  // namespace

bool failed(const Json& result) {
  // A status that this program does not know is no pass.
  constexpr std::array harmless{"pass", "declined", "unavailable", "known"};
  return std::ranges::count(harmless, result.at("status").get<std::string>()) == 0;
}

Json join_results(const Run& run, bool labelled) {
  Json joined{{"errors", Json::array()}, {"warnings", Json::array()}};
  Json results = Json::array();
  for (const Part& part : run) {
    add_notes(joined, part.document);
    for (const Json& result : part.document["results"]) {
      if (is_gap(result)) continue;
      results.push_back(result);
      if (labelled) results.back()["device"] = part.device;
    }
  }
  joined["results"] = std::move(results);
  add_gaps(run, joined);
  for (Json& result : joined["results"]) {
    if (labelled && is_gap(result)) result["device"] = run[0].device;
  }
  joined["verdict"] = verdict_of(joined, run[0].document["selection"]);
  return joined;
}

void add_results(Json& all, const Json& more) {
  add_notes(all, more);
  for (const Json& result : more["results"]) all["results"].push_back(result);
  for (const char* verdict : {"error", "fail", "inconclusive"}) {
    if (all["verdict"] != verdict && more["verdict"] != verdict) continue;
    all["verdict"] = verdict;
    return;
  }
}

}  // namespace lockstep::merge
