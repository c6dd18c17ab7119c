#include "harness/merge/gates.hpp"

#include <set>
#include <tuple>

#include "harness/gate/sections.hpp"

namespace lockstep::merge {
namespace {

/// One side of all the shards, with each training's curves in the order of their seeds.
gate::Side side_of(const Shards& run, const std::vector<gate::Report>& reports,
                   gate::Record gate::Report::* which) {
  gate::Side side{reports[0].*which};
  if (run.size() == 1) return side;
  side.record.trainings.clear();
  std::map<std::string, std::map<size_t, gate::Curve>> by_seed;
  for (size_t part = 0; part < run.size(); ++part) {
    const gate::Record& record = reports[part].*which;
    side.record.timings.insert(record.timings.begin(), record.timings.end());
    for (const auto& [name, seeds] : gate::read_share(run[part].document).trainings) {
      if (!record.trainings.contains(name)) continue;
      const std::vector<gate::Curve>& curves = record.trainings.at(name).curves;
      for (size_t i = 0; i < std::min(curves.size(), seeds.own.size()); ++i) {
        by_seed[name][seeds.own[i]] = curves[i];
      }
    }
  }
  for (const auto& [name, curves] : by_seed) {
    std::vector<gate::Curve>& list = side.record.trainings[name].curves;
    // After a gap they would be paired with the wrong seeds.
    while (curves.contains(list.size() + 1)) list.push_back(curves.at(list.size() + 1));
  }
  return side;
}

void judge_seeds(const Part& first, gate::Side& base, gate::Side& head, gate::Comparisons& all) {
  const gate::Share share = gate::read_share(first.document);
  const gate::Settings settings{.min_accuracy_drop =
                                    first.document["selection"].at("min_accuracy_drop")};
  for (const auto& [name, plan] : share.trainings) {
    // A shard has already said why it could not train.
    if (std::ranges::count(all, name, &gate::Comparison::name) > 0) continue;
    for (gate::Side* side : {&base, &head}) {
      gate::Training& training = side->record.trainings[name];
      training.epochs = plan.epochs;
      require(std::ssize(training.curves) == plan.of && plan.of > 1 && plan.epochs > 0,
              "no shard beside {} holds seed {} of {}", first.file, training.curves.size() + 1,
              name);
    }
    for (gate::Comparison& each : gate::compare_curves(base, head, name, settings, share.alarm)) {
      all.emplace_back(std::move(each)).device = first.device;
    }
  }
}

}  // namespace

gate::Report join_gate(const Shards& run) {
  std::vector<gate::Report> reports;
  reports.reserve(run.size());
  gate::Comparisons all;
  std::set<std::tuple<std::string, std::string, State, std::string>> seen;
  for (const Part& part : run) {
    for (const auto& each : reports.emplace_back(gate::read_report(part.document)).comparisons) {
      // What stops every shard, such as a broken build, is told once.
      const bool is_new = seen.emplace(each.kind, each.name, each.state, each.summary).second;
      if (is_new && each.kind != gate::awaiting_merge) all.emplace_back(each).device = part.device;
    }
  }
  gate::Side base = side_of(run, reports, &gate::Report::base);
  gate::Side head = side_of(run, reports, &gate::Report::head);
  if (run.size() > 1) judge_seeds(run[0], base, head, all);
  return {std::move(base.record), std::move(head.record), std::move(all)};
}

}  // namespace lockstep::merge
