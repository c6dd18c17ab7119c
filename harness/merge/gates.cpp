#include "harness/merge/gates.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/gate/sections.hpp"
#include "harness/gate/share.hpp"

namespace lockstep::merge {
namespace {

using gate::Outcome;
/// By the training's name, and then by the seed.
using Curves = std::map<std::string, std::map<int, gate::Curve>>;

gate::Comparison comparison_of(const Json& json) {
  const auto number = [&](const char* key) -> std::optional<double> {
    if (!json.contains(key)) return std::nullopt;
    return json[key].is_number() ? json[key].get<double>() : INFINITY;  // which JSON has as null
  };
  const std::string status = json.at("status");
  return {json.at("kind"),
          json.at("name"),
          status == "pass"           ? Outcome::pass
          : status == "inconclusive" ? Outcome::inconclusive
                                     : Outcome::fail,
          json.at("summary"),
          json.at("details"),
          number("before"),
          number("after"),
          number("detectable"),
          json.value("layer", ""),
          json.value("kernel", "")};
}

void add_side(const Part& part, const char* key, gate::Record& record, Curves& curves) {
  const Json& side = part.document.at(key);
  if (part.index == 1) {
    record.commit = side.at("commit");
    record.machine = side.at("machine");
  }
  for (const auto& [name, seconds] : side.at("seconds").items()) {
    record.timings[name].seconds = seconds.get<std::vector<double>>();
  }
  for (const auto& [name, list] : side.at("curves").items()) {
    for (size_t i = 0; i < list.size(); ++i) {
      const int seed =
          part.count == 1
              ? int(i) + 1
              : part.document["shard"].at("trainings").at(name).at("seeds").at(i).get<int>();
      curves[name][seed] = {list[i].at("loss"), list[i].at("accuracy")};
    }
  }
}

gate::Side side_of(const Shards& run, const char* key) {
  gate::Side side;
  Curves curves;
  for (const Part& part : run) add_side(part, key, side.record, curves);
  for (const auto& [name, by_seed] : curves) {
    std::vector<gate::Curve>& list = side.record.trainings[name].curves;
    // After a gap they would be paired with the wrong seeds.
    while (by_seed.contains(int(list.size()) + 1)) list.push_back(by_seed.at(int(list.size()) + 1));
  }
  return side;
}

gate::Comparisons judge_seeds(const Part& first, gate::Side& base, gate::Side& head,
                              const std::set<std::string>& untrained) {
  const Json& shard = first.document["shard"];
  const Json& selection = first.document["selection"];
  const gate::Settings settings{.min_accuracy_drop = selection.at("min_accuracy_drop"),
                                .seeds = selection.at("seeds")};
  gate::Comparisons all;
  for (const auto& [name, plan] : shard.at("trainings").items()) {
    if (untrained.contains(name)) continue;
    for (gate::Side* side : {&base, &head}) {
      gate::Training& training = side->record.trainings[name];
      training.epochs = plan.at("epochs");
      require(training.curves.size() == plan.at("of") && training.curves.size() > 1 &&
                  settings.seeds > 1 && training.epochs > 0,
              "no shard beside {} holds seed {} of {}", first.file, training.curves.size() + 1,
              name);
    }
    std::ranges::move(gate::compare_curves(base, head, name, settings, shard.at("alarm")),
                      std::back_inserter(all));
  }
  return all;
}

}  // namespace

JoinedGate join_gate(const Shards& run) {
  JoinedGate joined;
  std::set<std::string> seen;
  std::set<std::string> untrained;
  for (const Part& part : run) {
    for (const Json& json : part.document["comparisons"]) {
      // What stops every shard, such as a broken build, is told once.
      if (json.at("kind") == gate::awaiting_merge || !seen.insert(json.dump()).second) continue;
      joined.comparisons.push_back(comparison_of(json));
      joined.devices.push_back(part.device);
      if (json["kind"] == "accuracy" && json["status"] != "pass") {
        untrained.insert(json["name"].get<std::string>());
      }
    }
  }
  gate::Side base = side_of(run, "base");
  gate::Side head = side_of(run, "head");
  if (run.size() > 1) {
    std::ranges::move(judge_seeds(run[0], base, head, untrained),
                      std::back_inserter(joined.comparisons));
    joined.devices.resize(joined.comparisons.size(), run[0].device);
  }
  joined.base = std::move(base.record);
  joined.head = std::move(head.record);
  return joined;
}

}  // namespace lockstep::merge
