#include "harness/gate/document.hpp"

#include <array>

namespace lockstep::gate {
namespace {

constexpr std::string_view item_prefix = "gate.";

/// By `State`. The document lists what was waived, as it does for every command.
constexpr std::array statuses{"", "pass", "inconclusive", "fail"};
constexpr std::array optional_numbers{
    std::pair{"before", &Comparison::before}, std::pair{"after", &Comparison::after},
    std::pair{"detectable", &Comparison::detectable}, std::pair{"step", &Comparison::step}};
constexpr std::array optional_texts{std::pair{"layer", &Comparison::layer},
                                    std::pair{"kernel", &Comparison::kernel},
                                    std::pair{"device", &Comparison::device}};

Json json_of(const Comparison& comparison) {
  Json json{{"kind", comparison.kind},
            {"name", comparison.name},
            {"status", status_of(comparison)},
            {"summary", comparison.summary},
            {"details", comparison.details}};
  for (const auto& [key, member] : optional_numbers) {
    if (const std::optional<double> number = comparison.*member) json[key] = *number;
  }
  for (const auto& [key, member] : optional_texts) {
    if (!(comparison.*member).empty()) json[key] = comparison.*member;
  }
  return json;
}

Comparison comparison_of(const Json& json) {
  Comparison comparison{json.at("kind"), json.at("name"), State::failed, json.at("summary"),
                        json.at("details")};
  for (const State state : {State::passed, State::not_judged}) {
    if (json.at("status") == statuses[size_t(state)]) comparison.state = state;
  }
  for (const auto& [key, member] : optional_numbers) {
    if (json.contains(key)) comparison.*member = number_in(json[key]);
  }
  for (const auto& [key, member] : optional_texts) comparison.*member = json.value(key, "");
  return comparison;
}

Json json_of(const Record& record) {
  Json json{{"commit", record.commit},
            {"machine", record.machine},
            {"curves", Json::object()},
            {"seconds", Json::object()}};
  for (const auto& [name, training] : record.trainings) {
    for (const Curve& curve : training.curves) {
      json["curves"][name].push_back({{"loss", curve.loss}, {"accuracy", curve.accuracy}});
      if (curve.is_r2) json["curves"][name].back()["score"] = "r2";
    }
  }
  for (const auto& [name, timing] : record.timings) json["seconds"][name] = timing.seconds;
  return json;
}

Record record_of(const Json& json) {
  Record record{json.at("commit"), json.at("machine")};
  for (const auto& [name, curves] : json.at("curves").items()) {
    for (const Json& curve : curves) {
      record.trainings[name].curves.push_back(
          {curve.at("loss"), curve.at("accuracy"), curve.value("score", "") == "r2"});
    }
  }
  for (const auto& [name, seconds] : json.at("seconds").items()) {
    seconds.get_to(record.timings[name].seconds);
  }
  return record;
}

}  // namespace

const char* status_of(const Comparison& comparison) { return statuses[size_t(comparison.state)]; }

void add_items(const Comparisons& comparisons, Checklist& list) {
  for (const Comparison& each : comparisons) {
    Item& item = list.add(std::string(item_prefix) + each.kind, each.name);
    item.suite = each.kind;
    item.reported = each.state != State::waived;
    std::vector<std::string> lines = each.details;
    lines.insert(lines.begin(), each.summary);
    switch (each.state) {
      case State::waived:
        item.waive(each.summary);
        break;
      case State::passed:
        item.pass();
        break;
      case State::not_judged:
        item.cannot_judge(lines);
        break;
      case State::failed:
        item.fail(lines);
        break;
    }
  }
}

void write_report(const Report& report, Json& document) {
  document.update({{"changes", Json::array()},
                   {"comparisons", Json::array()},
                   {"base", json_of(report.base)},
                   {"head", json_of(report.head)}});
  for (const Comparison& each : report.comparisons) {
    if (each.state != State::waived) document["comparisons"].push_back(json_of(each));
    if (each.state == State::failed) document["changes"].push_back(json_of(each));
  }
}

Report read_report(const Json& document) {
  Report report{record_of(document.at("base")), record_of(document.at("head"))};
  for (const Json& each : document.at("comparisons")) {
    report.comparisons.push_back(comparison_of(each));
  }
  for (const Json& item : document.value("waived", Json::array())) {
    std::string kind = item.at("kind");
    report.comparisons.push_back({kind.erase(0, item_prefix.size()), item.at("name"), State::waived,
                                  item.at("details").at(0)});
  }
  return report;
}

void write_share(const Share& share, Json& document) {
  document["shard"] = {{"alarm", share.alarm}, {"trainings", Json::object()}};
  for (const auto& [name, seeds] : share.trainings) {
    document["shard"]["trainings"][name] = {
        {"seeds", seeds.own}, {"of", seeds.of}, {"epochs", seeds.epochs}};
  }
}

Share read_share(const Json& document) {
  const Json& shard = document.at("shard");
  // With nothing noisy to compare it is infinite.
  Share share{.alarm = number_in(shard.at("alarm"))};
  for (const auto& [name, seeds] : shard.at("trainings").items()) {
    share.trainings[name] = {seeds.at("seeds"), seeds.at("of"), seeds.at("epochs")};
  }
  return share;
}

}  // namespace lockstep::gate
