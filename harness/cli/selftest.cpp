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

/// One line of the table: how many of these planted_kernels each set of rules fails.
struct Score {
  int64_t planted_kernels = 0;
  int64_t lockstep = 0;
  bool scored = false;  ///< A kernel that crashes or hangs leaves no outputs to score.
  PerPeer<int64_t> peers{};

  void add(const PlantedKernel& planted) {
    ++planted_kernels;
    scored |= planted.calls_scored > 0;
    lockstep += planted.caught() ? 1 : 0;
    for (size_t i = 0; i < peers.size(); ++i) peers[i] += planted.peer_rejections[i] > 0 ? 1 : 0;
  }
  void print(Console& console, std::string_view title) const {
    const auto cell = [&](size_t i) { return scored ? std::to_string(peers[i]) : "-"; };
    console.line("  {:<14}{:>6}{:>10}{:>9}{:>6}{:>6}", title, planted_kernels, lockstep, cell(0),
                 cell(1), cell(2));
  }
};

struct Scores {
  std::map<std::string, Score> kinds;
  Score faults;
  Score correct;
  int64_t located = 0;

  explicit Scores(const std::vector<PlantedKernel>& planted_kernels) {
    for (const PlantedKernel& planted : planted_kernels) {
      (planted.correct() ? correct : faults).add(planted);
      if (planted.correct()) continue;
      kinds[planted.kind].add(planted);
      located += planted.located() ? 1 : 0;
    }
  }
};

std::string outcome_of(const PlantedKernel& planted) {
  if (planted.checks == 0) return "was never run";
  if (planted.correct()) return planted.caught() ? "raised a false alarm" : "passed";
  if (!planted.caught()) return "was not caught";
  if (planted.located()) return "was caught in " + listed(planted.ops);
  return fmt::format("is in {}, but the report names {}", listed(planted.ops),
                     listed(planted.accused));
}

Json to_json(const PlantedKernel& planted) {
  Json entry{{"name", planted.name},
             {"kind", planted.kind},
             {"description", planted.description},
             {"ops", planted.ops},
             {"checks", planted.checks},
             {"networks", planted.networks},
             {"failures", planted.failures}};
  if (!planted.correct()) {
    entry["caught"] = planted.caught();
    entry["located"] = planted.located();
    entry["accused"] = planted.accused;
  }
  if (const auto& first = planted.first_failure) {
    entry["first"] = {{"case", first->case_id},
                      {"suite", suite_names()[size_t(planted.needed)]},
                      {"details", first->judgement.details}};
  }
  entry["calls_scored"] = planted.calls_scored;
  for (size_t i = 0; i < peer_names.size(); ++i) {
    entry["rejected_by"][std::string(peer_names[i])] = planted.peer_rejections[i];
  }
  return entry;
}

struct SelftestCommand {
  CatalogOptions catalog_options;
  std::vector<std::string> filters;
  std::string suite = "quick";
  std::optional<int> networks;

  /// Runs `lockstep check`, whose workers and watchdog are what is being tested.
  std::vector<Result> check_apart(const PlantedKernel& planted) const {
    Process process{{library_folder().parent_path() / "bin" / "lockstep", "check", "small",
                     "--backend", planted.name, "--suite", "quick", "--stall", "1", "--json",
                     "/dev/stderr"}};
    const auto pass_on = [&](const std::string& flag, const std::string& value) {
      if (!value.empty()) process.arguments.insert(process.arguments.end(), {flag, value});
    };
    pass_on("--cases", catalog_options.cases);
    pass_on("--golden", catalog_options.golden);
    for (const std::string& op : planted.ops) pass_on("--op", op);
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
      if (entry["status"] != (planted.kind == "hang" ? "hung" : "crashed")) continue;
      results.push_back({entry["case"], entry["op"], entry["backend"], entry["kernel"]});
      for (const Json& line : entry["details"]) results.back().judgement.fail(line);
    }
    return results;
  }

  std::vector<PlantedKernel> select(std::vector<PlantedKernel> planted_kernels) const {
    const auto matching = [](const PlantedKernel& s, const std::vector<std::string>& words) {
      return matches(fmt::format("{} {} {}", s.name, s.kind, listed(s.ops)), words);
    };
    for (const std::string& filter : filters) {
      const auto matched = [&](const PlantedKernel& s) { return matching(s, {filter}); };
      if (std::ranges::none_of(planted_kernels, matched)) {
        throw Unavailable(unknown_name("fault", filter, names_of(planted_kernels)));
      }
    }
    if (filters.empty()) return planted_kernels;
    // A fault keeps its correct twins, but only for its own ops.
    std::set<std::string> ops;
    for (const PlantedKernel& s : planted_kernels) {
      if (!s.correct() && matching(s, filters)) ops.insert(s.ops.begin(), s.ops.end());
    }
    for (PlantedKernel& s : planted_kernels) {
      if (s.correct() && matching(s, filters) && ops.empty()) continue;
      const bool kept = s.correct() || matching(s, filters);
      std::erase_if(s.ops, [&](const std::string& op) { return !kept || !ops.contains(op); });
    }
    std::erase_if(planted_kernels, [](const PlantedKernel& s) { return s.ops.empty(); });
    return planted_kernels;
  }

  void print(Console& console, const std::vector<PlantedKernel>& planted_kernels, bool good) const {
    const Scores scores(planted_kernels);
    console.verdict(
        good ? "PASS" : "FAIL",
        fmt::format("{} of {} faults caught and {} located; {} of {} correct variants accused",
                    scores.faults.lockstep, scores.faults.planted_kernels, scores.located,
                    scores.correct.lockstep, scores.correct.planted_kernels));
    for (const PlantedKernel& planted : planted_kernels) {
      if (planted.as_it_should_be() && (filters.empty() || planted.correct())) continue;
      std::vector<std::string> details{planted.description};
      if (const auto& first = planted.first_failure) {
        details.insert(details.end(), first->judgement.details.begin(),
                       first->judgement.details.end());
        details.push_back(fmt::format("rerun: {} check {} --backend {} --suite {}{}",
                                      shell_word(console.program), shell_word(first->case_id),
                                      planted.name, suite_names()[size_t(planted.needed)],
                                      catalog_options.flags()));
      }
      console.verdict(planted.as_it_should_be() ? "PASS" : "FAIL",
                      planted.name + " " + outcome_of(planted), details);
    }
    console.line("  {:<14}{:>6}{:>10}{:>9}{:>6}{:>6}", "failed by", "of", "Lockstep", "PyTorch",
                 "ONNX", "ggml");
    for (const auto& [kind, score] : scores.kinds) score.print(console, kind);
    scores.faults.print(console, "all faults");
    scores.correct.print(console, "correct");
  }

  Exit run(Console& console, Json& document) {
    document["faults"] = Json::array();
    document["honest"] = Json::array();
    std::vector<std::string>& libraries = catalog_options.plugins.libraries;
    if (libraries.empty()) libraries.push_back(library_folder() / "lockstep-faults.so");
    const Catalog catalog = catalog_options.load(console);
    std::vector<PlantedKernel> planted_kernels = select(planted_kernels_of(backend_names()));
    Extent extent{suite == "quick" ? Suite::quick : Suite::full};
    if (networks) extent.networks = *networks;
    examine(
        planted_kernels, catalog, extent,
        [&](const PlantedKernel& planted) { return check_apart(planted); }, progress_on(console));
    int64_t false_alarms = 0;
    for (const PlantedKernel& planted : planted_kernels) {
      document[planted.correct() ? "honest" : "faults"].push_back(to_json(planted));
      if (planted.correct()) false_alarms += planted.failures;
    }
    document["false_alarms"] = false_alarms;
    const bool good = std::ranges::all_of(planted_kernels, &PlantedKernel::as_it_should_be);
    print(console, planted_kernels, good);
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
  return action_of(command);
}

const Register<Command> selftest_command(Command{
    "selftest", "Measure the suite on planted faults and correct kernels",
    "lockstep selftest precision", define_selftest});

}  // namespace
}  // namespace lockstep::cli
