// docs/gating.md describes the format.

#include "harness/gate/baseline.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/base/file.hpp"
#include "engine/io/unicode.hpp"
#include "harness/gate/benchmark_json.hpp"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CallProfile, layer, op, kernel)

namespace gate {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scope, filters, backends, sections, suite, data)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Curve, loss, accuracy)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Training, network, backend, examples, epochs, curves)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, benchmark, backend, dtype, threads, wait_policy, label,
                                   seconds, yardstick, calls)

namespace {

constexpr const char* format_name = "lockstep-baseline";
constexpr int format_version = 1;

bool calls_itself_baseline(const std::string& text) {
  return text.find(fmt::format("\"{}\"", format_name)) != std::string::npos;
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// One line for each element, so that a new baseline's diff can be read.
std::string in_lines(const Json& json) {
  if (!json.is_structured() || json.empty()) return dump(json);
  std::string text = json.is_array() ? "[" : "{";
  for (const auto& [key, value] : json.items()) {
    text += fmt::format("\n  {}{},", json.is_array() ? "" : dump(key) + ": ", dump(value));
  }
  text.back() = '\n';
  return text + (json.is_array() ? " ]" : " }");
}

std::filesystem::path folder_of(const std::filesystem::path& file) {
  return std::filesystem::absolute(file).lexically_normal().parent_path();
}

void validate(const Record& record) {
  for (const auto& [name, training] : record.trainings) {
    require(training.curves.size() > 1 && training.epochs > 0, "'{}' has too few curves", name);
    for (const Curve& curve : training.curves) {
      require(curve.loss.size() == curve.accuracy.size(), "a curve of '{}' is incomplete", name);
    }
  }
  for (const auto& [name, timing] : record.timings) {
    require(!timing.seconds.empty() && std::ranges::min(timing.seconds) > 0,
            "the times of '{}' are missing or not positive", name);
  }
}

Record parse_baseline(const Json& json) {
  require(json.at("schema") == format_version, "it has version {}, and this program reads {}",
          json.at("schema").dump(), format_version);
  Record record{.commit = json.at("commit"),
                .machine = json.at("environment"),
                .scope = json.at("scope"),
                .goldens = json.at("goldens"),
                .trainings = json.at("trainings"),
                .timings = json.at("timings")};
  for (const Json& row : json.at("checks")) {
    record.checks.results.push_back(
        {row.at(0), row.at(1), row.at(2), row.at(3), row.at(4), row.at(5), row.at(6)});
  }
  validate(record);
  return record;
}

}  // namespace

Record read_record(const std::filesystem::path& file) {
  const std::string text = to_utf8(read_text(file));
  if (!calls_itself_baseline(text)) return parse_benchmarks(text, file);
  try {
    Record record = parse_baseline(Json::parse(text));
    std::string& data = record.scope.data;
    if (!data.empty()) data = (folder_of(file) / data).lexically_normal();
    return record;
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("{}: this baseline is damaged: {}", file.string(), message.substr(message.find(' ') + 1));
  } catch (const InputError& error) {
    fail("{}: {}", file.string(), error.what());
  }
}

bool is_baseline(const std::filesystem::path& file) {
  return std::filesystem::exists(file) && calls_itself_baseline(to_utf8(read_text(file)));
}

void write_baseline(const std::filesystem::path& file, const Record& record) {
  Json checks = Json::array();
  for (const Checked& row : record.checks.results) {
    if (!row.ran()) continue;
    checks.push_back({row.case_id, row.backend, row.kernel, row.op, row.layer, row.status,
                      std::round(1e4 * row.used) / 1e4});
  }
  // Relative, so that a baseline and its data can be checked out anywhere.
  Scope scope = record.scope;
  if (!scope.data.empty()) {
    scope.data = std::filesystem::path(scope.data).lexically_proximate(folder_of(file));
  }
  const std::vector<std::pair<std::string, Json>> members{{"format", format_name},
                                                          {"schema", format_version},
                                                          {"commit", record.commit},
                                                          {"environment", record.machine},
                                                          {"scope", scope},
                                                          {"timings", record.timings},
                                                          {"trainings", record.trainings},
                                                          {"goldens", record.goldens},
                                                          {"checks", std::move(checks)}};
  std::string text = "{";
  for (const auto& [key, value] : members) {
    text += fmt::format("\n \"{}\": {},", key, in_lines(value));
  }
  text.back() = '\n';
  write_file(file, text + "}\n");
}

}  // namespace gate
}  // namespace lockstep
