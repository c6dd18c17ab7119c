#include "harness/selftest/selftest.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/backends/backends.hpp"
#include "engine/base/process.hpp"
#include "engine/base/text.hpp"
#include "harness/cli/catalog_options.hpp"

namespace lockstep::cli {
namespace {

std::string listed(const std::set<std::string>& names) {
  return join({names.begin(), names.end()});
}

/// One line of the table: how many of these specimens each set of rules fails.
struct Score {
  int64_t specimens = 0;
  int64_t lockstep = 0;
  bool scored = false;  ///< A kernel that crashes or hangs leaves no outputs to score.
  PerPeer<int64_t> peers{};

  void add(const Specimen& specimen) {
    ++specimens;
    scored |= specimen.calls_scored > 0;
    lockstep += specimen.caught() ? 1 : 0;
    for (size_t i = 0; i < peers.size(); ++i) peers[i] += specimen.peer_rejections[i] > 0 ? 1 : 0;
  }
  void print(Console& console, std::string_view title) const {
    const auto cell = [&](size_t i) { return scored ? std::to_string(peers[i]) : "-"; };
    console.line("  {:<14}{:>6}{:>10}{:>9}{:>6}{:>6}", title, specimens, lockstep, cell(0), cell(1),
                 cell(2));
  }
};

struct Scores {
  std::map<std::string, Score> kinds;
  Score faults;
  Score honest;
  int64_t located = 0;

  explicit Scores(const std::vector<Specimen>& specimens) {
    for (const Specimen& specimen : specimens) {
      (specimen.honest() ? honest : faults).add(specimen);
      if (specimen.honest()) continue;
      kinds[specimen.kind].add(specimen);
      located += specimen.located() ? 1 : 0;
    }
  }
};

std::string outcome_of(const Specimen& specimen) {
  if (specimen.checks == 0) return "was never run";
  if (specimen.honest()) return specimen.caught() ? "raised a false alarm" : "passed";
  if (!specimen.caught()) return "was not caught";
  if (specimen.located()) return "was caught in " + listed(specimen.ops);
  return fmt::format("is in {}, but the report names {}", listed(specimen.ops),
                     listed(specimen.accused));
}

Json to_json(const Specimen& specimen) {
  Json entry{{"name", specimen.name},
             {"kind", specimen.kind},
             {"description", specimen.description},
             {"ops", specimen.ops},
             {"checks", specimen.checks},
             {"networks", specimen.networks},
             {"failures", specimen.failures}};
  if (!specimen.honest()) {
    entry["caught"] = specimen.caught();
    entry["located"] = specimen.located();
    entry["accused"] = specimen.accused;
  }
  if (const auto& first = specimen.first_failure) {
    entry["first"] = {{"case", first->case_id},
                      {"suite", suite_names()[size_t(specimen.needed)]},
                      {"details", first->judgement.details}};
  }
  entry["calls_scored"] = specimen.calls_scored;
  for (size_t i = 0; i < peer_names.size(); ++i) {
    entry["rejected_by"][std::string(peer_names[i])] = specimen.peer_rejections[i];
  }
  return entry;
}

struct SelftestCommand {
  CatalogOptions catalog_options;
  std::vector<std::string> filters;
  std::string suite = "quick";
  std::optional<int> networks;

  /// Runs `lockstep check`, whose workers and watchdog are what is being tested.
  std::vector<Result> check_apart(const Specimen& specimen) const {
    Process process{{library_folder().parent_path() / "bin" / "lockstep", "check", "small",
                     "--backend", specimen.name, "--suite", "quick", "--stall", "1", "--json",
                     "/dev/stderr"}};
    const auto pass_on = [&](const std::string& flag, const std::string& value) {
      if (!value.empty()) process.arguments.insert(process.arguments.end(), {flag, value});
    };
    pass_on("--cases", catalog_options.cases);
    pass_on("--golden", catalog_options.golden);
    for (const std::string& op : specimen.ops) pass_on("--op", op);
    for (const std::string& library : catalog_options.plugins.libraries) {
      pass_on("--plugin", library);
    }
    process.time_limit = 120;
    const File output = File::in_memory();
    const File errors = File::in_memory();
    const Termination end = run_process(process, output, errors);
    const std::string text = errors.read();
    Json document =
        Json::parse(text.substr(std::min(text.find("{\n"), text.size())), nullptr, false);
    std::vector<Result> results;
    // If the check went down with the kernel, it has caught nothing.
    if (end.hung || end.code != 1 || !document.is_object()) return results;
    for (const Json& entry : document["results"]) {
      if (entry["status"] != (specimen.kind == "hang" ? "hung" : "crashed")) continue;
      results.push_back({entry["case"], entry["op"], entry["backend"], entry["kernel"]});
      for (const Json& line : entry["details"]) results.back().judgement.fail(line);
    }
    return results;
  }

  std::vector<Specimen> select(std::vector<Specimen> specimens) const {
    const auto matching = [](const Specimen& s, const std::vector<std::string>& words) {
      return matches(fmt::format("{} {} {}", s.name, s.kind, listed(s.ops)), words);
    };
    for (const std::string& filter : filters) {
      const auto matched = [&](const Specimen& s) { return matching(s, {filter}); };
      if (std::ranges::none_of(specimens, matched)) {
        throw Unavailable(unknown_name("fault", filter, names_of(specimens)));
      }
    }
    if (filters.empty()) return specimens;
    // A fault keeps its honest twins, but only for its own ops.
    std::set<std::string> ops;
    for (const Specimen& s : specimens) {
      if (!s.honest() && matching(s, filters)) ops.insert(s.ops.begin(), s.ops.end());
    }
    for (Specimen& s : specimens) {
      if (s.honest() && matching(s, filters) && ops.empty()) continue;
      const bool kept = s.honest() || matching(s, filters);
      std::erase_if(s.ops, [&](const std::string& op) { return !kept || !ops.contains(op); });
    }
    std::erase_if(specimens, [](const Specimen& s) { return s.ops.empty(); });
    return specimens;
  }

  void print(Console& console, const std::vector<Specimen>& specimens, bool good) const {
    const Scores scores(specimens);
    console.verdict(
        good ? "PASS" : "FAIL",
        fmt::format("{} of {} faults caught and {} located; {} of {} honest variants accused",
                    scores.faults.lockstep, scores.faults.specimens, scores.located,
                    scores.honest.lockstep, scores.honest.specimens));
    for (const Specimen& specimen : specimens) {
      if (specimen.as_it_should_be() && (filters.empty() || specimen.honest())) continue;
      std::vector<std::string> details{specimen.description};
      if (const auto& first = specimen.first_failure) {
        details.insert(details.end(), first->judgement.details.begin(),
                       first->judgement.details.end());
        details.push_back(fmt::format("rerun: {} check {} --backend {} --suite {}{}",
                                      shell_word(console.program), shell_word(first->case_id),
                                      specimen.name, suite_names()[size_t(specimen.needed)],
                                      catalog_options.flags()));
      }
      console.verdict(specimen.as_it_should_be() ? "PASS" : "FAIL",
                      specimen.name + " " + outcome_of(specimen), details);
    }
    console.line("  {:<14}{:>6}{:>10}{:>9}{:>6}{:>6}", "failed by", "of", "Lockstep", "PyTorch",
                 "ONNX", "ggml");
    for (const auto& [kind, score] : scores.kinds) score.print(console, kind);
    scores.faults.print(console, "all faults");
    scores.honest.print(console, "honest");
  }

  Exit run(Console& console, Json& document) {
    document["faults"] = Json::array();
    document["honest"] = Json::array();
    std::vector<std::string>& libraries = catalog_options.plugins.libraries;
    if (libraries.empty()) libraries.push_back(library_folder() / "lockstep-faults.so");
    const Catalog catalog = catalog_options.load(console);
    std::vector<Specimen> specimens = select(specimens_of(backend_names()));
    Extent extent{suite == "quick" ? Suite::quick : Suite::full};
    if (networks) extent.networks = *networks;
    examine(
        specimens, catalog, extent, [&](const Specimen& specimen) { return check_apart(specimen); },
        progress_on(console));
    int64_t false_alarms = 0;
    for (const Specimen& specimen : specimens) {
      document[specimen.honest() ? "honest" : "faults"].push_back(to_json(specimen));
      if (specimen.honest()) false_alarms += specimen.failures;
    }
    document["false_alarms"] = false_alarms;
    const bool good = std::ranges::all_of(specimens, &Specimen::as_it_should_be);
    print(console, specimens, good);
    return good ? Exit::good : Exit::mismatch;
  }
};

Action define_selftest(Options& options) {
  auto command = std::make_shared<SelftestCommand>();
  options.texts(
      "FILTER", command->filters,
      "Only the faults whose name, kind or op contains one of these, each with how it was caught");
  options.text("--suite", command->suite,
               "With quick, only a fault that it misses gets the full suite", {"quick", "full"});
  options.number("--networks", command->networks, 0,
                 "Only this many of the networks that use each op, the smallest (default: all)");
  options.text("--cases", command->catalog_options.cases,
               "Measure your own cases, in place of ours");
  options.text("--golden", command->catalog_options.golden, "Their goldens");
  options.texts("--plugin", command->catalog_options.plugins.libraries,
                "Your own planted faults, in place of ours");
  return [command](Console& console, Json& document) { return command->run(console, document); };
}

const Register<Command> selftest_command(Command{
    "selftest", "Measure the suite on planted faults and honest kernels",
    "lockstep selftest precision", define_selftest});

}  // namespace
}  // namespace lockstep::cli
