#include "harness/cases/known_writer.hpp"
#include "harness/cli/command.hpp"
#include "harness/results/check_report.hpp"

namespace lockstep::cli {
namespace {

/// What each backend said of its device and libraries.
void note_versions(const Json& run, KnownRequest& request) {
  for (const auto& [backend, facts] : run.at("environment").at("backends").items()) {
    std::vector<std::string> parts;
    for (const auto& [key, value] : facts.items()) {
      const std::string fact = value;
      if (!fact.empty()) parts.push_back(key == "device" ? fact : fmt::format("{} {}", key, fact));
    }
    if (!parts.empty()) request.seen_with.emplace(backend, join(parts, "; "));
  }
}

struct KnownCommand {
  std::string result;
  std::string output = "known.toml";
  std::string reason;

  CheckReport read(KnownRequest& request) const {
    const Json run = read_json(result);
    return reading_json(result, "it is not a result of check", [&] {
      require(run.at("command") != "fuzz" && run["command"] != "replay",
              "{}: a drawn call is no case yet; put its saved call in your folder of cases, and "
              "give the result of check",
              result);
      require(run["command"] == "check", "{}: it is not a result of check", result);
      require(run.at("verdict") != "incomplete" && !run.contains("error"),
              "{}: that check stopped early; run it again", result);
      note_versions(run, request);
      for (const Json& device : run.value("devices", Json::array())) note_versions(device, request);
      return read_report(run);
    });
  }

  void run(Console& console, Json& document, Checklist& list) const {
    KnownRequest request{output, reason};
    const CheckReport report = read(request);
    const KnownWritten written = write_known_deviations(report.results, request, list);
    list.add("result", result).pass();
    document.update({{"file", output},
                     {"written", written.entries},
                     {"covered", written.failures},
                     {"without_reason", written.without_reason}});
    console.error(fmt::format("added {} entr{} to {}, which covers {} of {} failures",
                              written.entries, written.entries == 1 ? "y" : "ies", output,
                              written.failures, report.failures()));
    if (written.without_reason > 0) {
      console.error(
          fmt::format("review it, and fill in each empty reason ({}): check refuses it "
                      "until then",
                      written.without_reason));
    }
    if (written.failures > 0) {
      console.error(fmt::format("to use it, give check --known {}", shell_word(output)));
    }
    if (list.verdict() != Verdict::pass) console.conclude(list, {});
  }
};

Action define_known(Options& options) {
  auto command = std::make_shared<KnownCommand>();
  options.file("RESULT", command->result, "What check wrote with --json");
  options.output("--output", command->output, "The file to add the entries to");
  options.text("--reason", command->reason,
               "The reason for all of them (default: left for you to fill in)");
  return action_of(command);
}

const Register<Command> known_command(Command{
    "known", "Write the known deviations that would excuse a check's failures",
    "lockstep known check.json --output known.toml", define_known});

}  // namespace
}  // namespace lockstep::cli
