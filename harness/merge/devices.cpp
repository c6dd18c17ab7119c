#include "harness/merge/devices.hpp"

#include <algorithm>
#include <set>

namespace lockstep::merge {
namespace {

bool has_several_devices(const std::vector<Shards>& runs) {
  const auto differs = [&](const Part& part) { return part.device != runs[0][0].device; };
  return runs.size() > 1 || std::ranges::any_of(runs[0], differs);
}

void add_sources(const Shards& run, const Checklist& list, Json& document) {
  std::set<std::string> listed;
  for (const Part& part : run) {
    document["shards"].push_back({{"file", part.file},
                                  {"index", part.index},
                                  {"count", part.count},
                                  {"device", part.device},
                                  {"verdict", part.document["verdict"]}});
    if (!listed.insert(part.device).second) continue;
    document["devices"].push_back({{"label", part.device},
                                   {"verdict", to_string(list.verdict())},
                                   {"environment", part.document["environment"]}});
  }
}

void add_record(gate::Record& all, const gate::Record& more, const std::string& ending) {
  if (all.commit.empty()) all = {.commit = more.commit, .machine = more.machine};
  for (const auto& [name, training] : more.trainings) all.trainings[name + ending] = training;
  for (const auto& [name, timing] : more.timings) all.timings[name + ending] = timing;
}

}  // namespace

CheckReport join_checks(const std::vector<Shards>& runs, Json& document) {
  CheckReport all;
  for (const Shards& run : runs) {
    CheckReport joined = join_shards(run, has_several_devices(runs));
    Checklist own;
    list_items(joined, own);
    add_sources(run, own, document);
    // One device's passes, and its calls of an op, do not stand for another's.
    if (runs.size() > 1 && own.verdict() == Verdict::inconclusive) {
      joined.unchecked.emplace_back("device", run[0].device)
          .cannot_judge({"its own run has no verdict"});
    }
    append(all, std::move(joined));
  }
  return all;
}

gate::Report join_gates(const std::vector<Shards>& runs, Json& document) {
  gate::Report all;
  for (const Shards& run : runs) {
    gate::Report joined = join_gate(run);
    Checklist own;
    gate::add_items(joined.comparisons, own);
    add_sources(run, own, document);
    if (own.count(State::waived) == std::ssize(own.items()) && runs.size() > 1) {
      joined.comparisons.push_back({"coverage", "gate", State::not_judged, "it compared nothing"});
      joined.comparisons.back().device = run[0].device;
    }
    const std::string ending = runs.size() > 1 ? " on " + run[0].device : "";
    add_record(all.base, joined.base, ending);
    add_record(all.head, joined.head, ending);
    for (gate::Comparison& each : joined.comparisons) {
      each.name += ending;
      if (!has_several_devices(runs)) each.device.clear();
      all.comparisons.push_back(std::move(each));
    }
  }
  return all;
}

}  // namespace lockstep::merge
