// Starts the Python package in reports/, and writes the files that it drew.

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"
#include "engine/base/process.hpp"
#include "engine/base/text.hpp"
#include "harness/cases/catalog.hpp"
#include "harness/cli/command.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

/// The package's folder takes the place of the working folder, whose files must not be imported.
constexpr const char* launcher =
    "import sys; sys.path[0] = sys.argv.pop(1); import runpy; "
    "runpy.run_module('lockstep_report', run_name='__main__')";

/// A pyenv or a venv on PATH does not see Debian's packages.
std::vector<std::string> interpreters() {
  const char* chosen = std::getenv("LOCKSTEP_PYTHON");
  if (chosen && *chosen) return {chosen};
  return {"python3", "/usr/bin/python3"};
}

/// The answer of the first interpreter that can run the package.
Json draw(const std::vector<std::string>& files) {
  const fs::path folder = shipped("reports");
  if (!fs::exists(folder / "lockstep_report" / "__main__.py")) {
    fail<Unavailable>("{}: the report scripts are not installed there", folder.string());
  }
  std::vector<std::string> refusals;
  for (const std::string& python : interpreters()) {
    Process process{{python, "-B", "-c", launcher, folder.string()}};
    process.arguments.insert(process.arguments.end(), files.begin(), files.end());
    process.environment = {"MPLBACKEND=svg", "OPENBLAS_NUM_THREADS=1",
                           fmt::format("LOCKSTEP_STDIN=/proc/{}/fd/0", getpid())};
    const File output = File::in_memory();
    const File errors = File::in_memory();
    try {
      const Termination end = run_process(process, output, errors);
      Json answer = Json::parse(output.read(), nullptr, false);
      if (end.succeeded() && answer.contains("verdict")) return answer;
      refusals.push_back(python + " " + failure_in(end, errors));
    } catch (const InputError& error) {
      refusals.emplace_back(error.what());
    }
  }
  fail<Unavailable>(
      "no report was drawn: {}. It needs Python 3.10 with Jinja2 and Matplotlib: apt-get install "
      "python3-jinja2 python3-matplotlib, or set LOCKSTEP_PYTHON to an interpreter that has them",
      join(refusals, "; "));
}

bool holds_json(const std::string& file) {
  if (is_stream(file) || !fs::is_regular_file(file)) return false;
  const std::string text = read_file(file);
  const size_t start = text.find_first_not_of("\xEF\xBB\xBF\xFF\xFE");  // a byte order mark
  return start != std::string::npos && text[start] == '{';
}

struct ReportCommand {
  std::vector<std::string> files;
  std::string html;
  std::string markdown;

  void require_harmless(const std::string& option, const std::string& output) const {
    if (output.empty()) return;
    require_writable(output);
    // `--html *.json` takes the first result for the output.
    const auto is_output = [&](const std::string& file) { return same_file(file, output); };
    require(!holds_json(output) && std::ranges::none_of(files, is_output),
            "{}: {} would overwrite these results", output, option);
  }

  Exit run(Console& console, Json& document) {
    if (html.empty() && markdown.empty()) html = "lockstep-report.html";
    require_harmless("--html", html);
    require_harmless("--markdown", markdown);
    require(!files.empty(), "give the files that --json wrote; see --help");

    const Json answer = draw(files);
    if (!html.empty()) write_file(html, answer.at("html").get<std::string>());
    if (!markdown.empty()) write_file(markdown, answer.at("markdown").get<std::string>());
    document["verdict"] = answer.at("verdict");
    document["inputs"] = answer.at("inputs");
    console.verdict(answer.at("label").get<std::string>(), answer.at("headline").get<std::string>(),
                    answer.at("details").get<std::vector<std::string>>());
    for (const Json& problem : answer.at("unreadable")) console.error(problem.get<std::string>());
    for (const std::string& output : {html, markdown}) {
      if (!output.empty() && !is_stream(output)) console.line("wrote {}", output);
    }
    return Exit(answer.at("exit").get<int>());
  }
};

Action define_report(Options& options) {
  auto command = std::make_shared<ReportCommand>();
  options.texts("FILE", command->files, "What any command wrote with --json, or a baseline");
  options.output("--html", command->html,
                 "One page that works offline (default, without --markdown: lockstep-report.html)");
  options.output("--markdown", command->markdown, "A short summary, for a pull request");
  return action_of(command);
}

const Register<Command> report_command(Command{
    "report", "Draw results as one HTML page; the exit code is that of the worst of them",
    "lockstep report check.json gate.json --html report.html --markdown summary.md",
    define_report});

}  // namespace
}  // namespace lockstep::cli
