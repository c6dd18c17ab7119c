#include "harness/gate/benchmark_json.hpp"

#include <sstream>

#include "harness/bench/timer.hpp"
#include "harness/gate/benchmark_formats.hpp"

namespace lockstep::gate {
namespace {

Record parse_report(const Json& document, std::string& place) {
  if (is_hyperfine_report(document)) return hyperfine_record(document, place);
  require(
      document.is_object() && document.contains("benchmarks") && document["benchmarks"].is_array(),
      "it is neither a baseline nor the JSON of Google Benchmark, pytest-benchmark or hyperfine");
  if (document.contains("machine_info")) return pytest_benchmark_record(document, place);
  return google_benchmark_record(document, place);
}

/// Takes the first report off `text`. A program may print lines of its own around it.
Json take_report(std::string& text) {
  std::istringstream stream(text.substr(text.starts_with('{') ? 0 : text.find("\n{") + 1));
  Json document;
  stream >> document;
  text.assign(std::istreambuf_iterator<char>(stream), {});
  return document;
}

bool holds_report(const std::string& text) {
  if (text.find("\"benchmarks\"") != std::string::npos) return true;
  const size_t start = text.starts_with('{') ? 1 : text.find("\n{") + 2;
  const size_t key = text.find_first_not_of(" \r\n", start);
  return key != std::string::npos && text.substr(key, 9) == "\"results\"";
}

std::vector<Json> reports_in(std::string text) {
  std::vector<Json> reports;
  reports.push_back(take_report(text));
  while (holds_report(text)) {
    Json next = take_report(text);
    if (continues_hyperfine_report(reports.back(), next)) reports.pop_back();
    reports.push_back(std::move(next));
  }
  return reports;
}

}  // namespace

Record parse_benchmarks(const std::string& text, const std::string& origin) {
  std::string place;
  try {
    const std::vector<Json> reports = reports_in(strict_json(text));
    Record record = parse_report(reports[0], place);
    for (size_t number = 2; number <= reports.size(); ++number) {
      for (auto& [name, timing] : parse_report(reports[number - 1], place).timings) {
        const bool taken = record.timings.contains(name);
        record.timings[taken ? fmt::format("{} (report {})", name, number) : name] = timing;
      }
    }
    return record;
  } catch (const Json::parse_error& error) {
    fail("{}: it is not JSON in UTF-8: {}", origin, reason_of(error));
  } catch (const Json::exception& error) {
    fail("{}: {}{}", origin, place, reason_of(error));
  } catch (const InputError& error) {
    fail("{}: {}{}", origin, place, error.what());
  }
}

}  // namespace lockstep::gate
