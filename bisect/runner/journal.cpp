#include "bisect/runner/journal.hpp"

#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"

namespace lockstep::bisect {
namespace {

using Json = nlohmann::json;

constexpr std::array<std::string_view, 3> purposes{"ends", "search", "confirm"};

// A command's complaint need not be valid UTF-8.
std::string to_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Entry parse_entry(const Json& json, const std::map<std::string, int>& numbers) {
  const auto number_of = [&](const char* key) {
    const auto found = numbers.find(json.at(key));
    if (found == numbers.end()) fail("{} is not between the ends", json.at(key).dump());
    return found->second;
  };
  const auto* purpose = std::ranges::find(purposes, json.at("purpose").get<std::string>());
  if (purpose == purposes.end()) fail("unknown purpose {}", json.at("purpose").dump());
  Measurement run{.step = {number_of("commit"), Purpose(purpose - purposes.begin())},
                  .untestable = json.value("untestable", false),
                  .seconds = json.at("seconds"),
                  .build_seconds = json.value("build_seconds", 0.0)};
  if (json.contains("then")) run.step.then = number_of("then");
  if (json.contains("value")) run.value = json.at("value").get<double>();
  return {run, json.value("problem", "")};
}

}  // namespace

Journal::Journal(fs::path file, const Settings& settings, const Range& range, bool fresh)
    : log_(std::move(file), "lockstep-bisect", 1), range_(range) {
  std::map<std::string, int> numbers;
  for (int i = 0; i < range_.history.size(); ++i) numbers[range_.commits[i].hash] = i;
  const auto take = [&](const std::string& line) {
    entries_.push_back(parse_entry(Json::parse(line), numbers));
  };
  if (!fresh && log_.resume(take)) return;
  entries_.clear();
  log_.start("hunt", to_line(settings));
}

void Journal::append(const Entry& entry) {
  const Measurement& run = entry.run;
  Json json{{"commit", range_.commits[run.step.commit].hash},
            {"purpose", purposes[size_t(run.step.purpose)]},
            {"seconds", run.seconds}};
  if (run.step.then) json["then"] = range_.commits[*run.step.then].hash;
  if (run.value) json["value"] = *run.value;
  if (run.untestable) json["untestable"] = true;
  if (run.build_seconds > 0) json["build_seconds"] = run.build_seconds;
  if (!entry.problem.empty()) json["problem"] = entry.problem;
  log_.append(to_line(json));
  entries_.push_back(entry);
}

}  // namespace lockstep::bisect
