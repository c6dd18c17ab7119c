#include "harness/cli/ci_report.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <map>
#include <nlohmann/json.hpp>

#include "engine/base/text.hpp"

namespace lockstep::cli {
namespace {

enum class End : uint8_t { passed, failure, error, skipped };

struct Test {
  std::string suite;
  std::string group;
  std::string name;
  End end = End::passed;
  std::string type;
  std::vector<std::string> lines;
};

std::vector<std::string> lines_of(const Json& json, const char* key) {
  return json.value(key, std::vector<std::string>());
}

Test test_of_result(const Json& result) {
  const std::string status = result.at("status");
  const std::string backend = result.at("backend");
  Test test{backend.empty() ? "check" : backend,
            fmt::format("{}.{}", backend, result.value("op", "")),
            result.at("case"),
            End::failure,
            status,
            lines_of(result, "details")};
  for (const char* key : {"layer", "saved_on", "kernel"}) {
    if (!result.value(key, "").empty()) test.name += " " + result.value(key, "");
  }
  if (status == "pass") test.end = End::passed;
  if (status == "declined" || status == "unavailable" || status == "known") test.end = End::skipped;
  if (result.contains("rerun")) test.lines.push_back("rerun: " + result.value("rerun", ""));
  return test;
}

Test test_of_comparison(const Json& comparison) {
  const std::string status = comparison.at("status");
  const std::string kind = comparison.at("kind");
  Test test{kind,
            "gate." + kind,
            comparison.at("name"),
            status == "pass"   ? End::passed
            : status == "fail" ? End::failure
                               : End::error,
            status,
            lines_of(comparison, "details")};
  test.lines.insert(test.lines.begin(), comparison.at("summary"));
  return test;
}

std::vector<Test> tests_of(const Json& document) {
  std::vector<Test> tests;
  if (document.contains("results")) {
    std::ranges::transform(document["results"], std::back_inserter(tests), test_of_result);
  }
  if (document.contains("comparisons")) {
    std::ranges::transform(document["comparisons"], std::back_inserter(tests), test_of_comparison);
  }
  // A run that did not pass must never read as green, even if it got to no test.
  const std::string command = document.at("command");
  const std::string verdict = document.at("verdict");
  std::vector<std::string> problems = lines_of(document, "errors");
  if (document.contains("error")) problems.push_back(document["error"]);
  const bool shows = std::ranges::any_of(
      tests, [](const Test& test) { return test.end == End::failure || test.end == End::error; });
  if (problems.empty() && verdict != "pass" && !shows) problems.push_back("the run is " + verdict);
  if (!problems.empty()) tests.push_back({command, command, "run", End::error, verdict, problems});
  return tests;
}

/// XML can hold no control characters, no broken UTF-8, and neither U+FFFE nor U+FFFF.
std::string xml_text(const std::string& text) {
  std::string valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  for (const std::string_view banned : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) {
    for (size_t at = 0; (at = valid.find(banned, at)) != std::string::npos;) {
      valid.replace(at, banned.size(), "?");
    }
  }
  static const std::map<char, const char*> entities{
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\n', "&#10;"}};
  std::string escaped;
  for (const char c : valid) {
    if (entities.contains(c)) {
      escaped += entities.at(c);
    } else {
      escaped += uint8_t(c) < 0x20 ? '?' : c;
    }
  }
  return escaped;
}

std::string xml_of(const Test& test, int occurrence) {
  // Readers merge tests of the same name, and a layer may call one op twice.
  const std::string start =
      fmt::format(R"(  <testcase classname="{}" name="{}{}" time="0")", xml_text(test.group),
                  xml_text(test.name), occurrence > 1 ? fmt::format(" #{}", occurrence) : "");
  if (test.end == End::passed) return start + "/>\n";
  const std::string message = xml_text(test.lines.empty() ? test.type : test.lines[0]);
  if (test.end == End::skipped) {
    return fmt::format("{}><skipped message=\"{}\"/></testcase>\n", start, message);
  }
  return fmt::format("{0}><{1} type=\"{2}\" message=\"{3}\">{4}</{1}></testcase>\n", start,
                     test.end == End::failure ? "failure" : "error", xml_text(test.type), message,
                     xml_text(join(test.lines, "\n")));
}

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%S", gmtime_r(&now, &parts));
  return text.data();
}

std::string github_text(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char c : text) {
    const bool plain = special.find(c) == std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", int(c));
  }
  return escaped;
}

}  // namespace

std::string junit_xml(const Json& document, double seconds) {
  std::map<std::string, std::vector<Test>> suites;
  for (Test& test : tests_of(document)) suites[test.suite].push_back(std::move(test));
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
  int id = 0;
  for (const auto& [name, tests] : suites) {
    const auto count = [&all = tests](End end) { return std::ranges::count(all, end, &Test::end); };
    // Ant's schema, the strictest, demands each of these.
    xml += fmt::format(
        R"( <testsuite name="{}" package="lockstep" id="{}" hostname="localhost" timestamp="{}" )"
        R"(tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}">)"
        "\n  <properties/>\n",
        xml_text(name), id++, timestamp(), tests.size(), count(End::failure), count(End::error),
        count(End::skipped), seconds / double(suites.size()));
    std::map<std::string, int> seen;
    for (const Test& test : tests) xml += xml_of(test, ++seen[test.group + test.name]);
    xml += "  <system-out/>\n  <system-err/>\n </testsuite>\n";
  }
  return xml + "</testsuites>\n";
}

bool in_github_job() {
  const char* in_actions = std::getenv("GITHUB_ACTIONS");
  return in_actions && std::string_view(in_actions) == "true";
}

void annotate_github_job(const Json& document, Console& console) {
  if (!in_github_job()) return;
  // GitHub shows ten for a step, so a broken row must not use them all up.
  constexpr int most = 10;
  constexpr int most_per_group = 2;
  std::map<std::string, int> shown;
  int total = 0;
  for (const Test& test : tests_of(document)) {
    if (test.end == End::passed || test.end == End::skipped) continue;
    if (++shown[test.group] > most_per_group || ++total > most) continue;
    console.line("::{} title={}::{}", test.type == "inconclusive" ? "warning" : "error",
                 github_text(fmt::format("{}: {}", test.suite, test.name), "%\r\n:,"),
                 github_text(join(test.lines, "\n"), "%\r\n"));
  }
}

}  // namespace lockstep::cli
