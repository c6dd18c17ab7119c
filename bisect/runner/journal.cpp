#include "bisect/runner/journal.hpp"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"

namespace lockstep::bisect {
namespace {

using Json = nlohmann::json;

constexpr const char* format_name = "lockstep-bisect";
constexpr int format_version = 1;
constexpr std::array<std::string_view, 3> purposes{"ends", "search", "confirm"};

// A command's complaint need not be valid UTF-8.
std::string to_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

void check_header(const Json& header) {
  if (header.value("format", "") != format_name) fail("the file is not a journal of a hunt");
  if (header.at("version") != format_version) {
    fail("the journal has version {}, and this program reads version {}",
         header.at("version").dump(), format_version);
  }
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

void set_aside(const fs::path& file) {
  fs::path numbered = file;
  for (int number = 1; fs::exists(numbered); ++number) {
    numbered = fs::path(file).replace_extension(fmt::format("{}.jsonl", number));
  }
  if (numbered != file) fs::rename(file, numbered);
}

}  // namespace

Journal::Journal(fs::path file, const Settings& settings, const Range& range, bool fresh)
    : path_(std::move(file)), range_(range) {
  const size_t kept = fresh || !fs::exists(path_) ? 0 : load();
  if (kept == 0) {
    entries_.clear();
    set_aside(path_);
  }
  file_ = std::make_unique<File>(path_, O_WRONLY | O_CREAT | O_APPEND);
  file_->truncate(kept);
  if (kept == 0) {
    write(to_line({{"format", format_name}, {"version", format_version}, {"hunt", settings}}));
  }
}

size_t Journal::load() {
  std::map<std::string, int> numbers;
  for (int i = 0; i < range_.history.size(); ++i) numbers[range_.commits[i].hash] = i;
  const std::string text = File(path_, O_RDONLY).read();
  size_t start = 0;
  // A last line with no newline was torn by a kill, and its run is repeated.
  for (int line = 1; text.find('\n', start) != std::string::npos; ++line) {
    const size_t stop = text.find('\n', start);
    try {
      const Json json = Json::parse(text.substr(start, stop - start), nullptr, false);
      if (!json.is_object()) fail("the line is not a JSON object");
      if (json.contains("finished")) return 0;
      if (line == 1) check_header(json);
      if (line > 1) entries_.push_back(parse_entry(json, numbers));
    } catch (const std::exception& error) {
      fail("{}:{}: {}; mend the journal, or start again with --fresh", path_.string(), line,
           error.what());
    }
    start = stop + 1;
  }
  return start;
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
  write(to_line(json));
  entries_.push_back(entry);
}

void Journal::finish() { write(to_line({{"finished", true}})); }

void Journal::write(const std::string& line) {
  file_->write(line);
  file_->sync();
}

}  // namespace lockstep::bisect
