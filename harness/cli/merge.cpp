#include <algorithm>
#include <array>
#include <set>

#include "engine/base/error.hpp"
#include "harness/cli/check_output.hpp"
#include "harness/cli/gate_output.hpp"
#include "harness/merge/gates.hpp"
#include "harness/merge/results.hpp"

namespace lockstep::cli {
namespace {

using Runs = std::vector<merge::Shards>;

void add_sources(const merge::Shards& run, const std::string& verdict, Json& document) {
  std::set<std::string> listed;
  for (const merge::Part& part : run) {
    document["shards"].push_back({{"file", part.file},
                                  {"index", part.index},
                                  {"count", part.count},
                                  {"device", part.device},
                                  {"verdict", part.document["verdict"]}});
    if (!listed.insert(part.device).second) continue;
    document["devices"].push_back({{"label", part.device},
                                   {"verdict", verdict},
                                   {"environment", part.document["environment"]}});
  }
}

void merge_results(const Runs& runs, bool labelled, Console& console, Json& document,
                   Checklist& list) {
  CheckReport all;
  for (const merge::Shards& run : runs) {
    CheckReport joined = merge::join_shards(run, labelled);
    Checklist own;
    list_items(joined, own);
    add_sources(run, std::string(to_string(own.verdict())), document);
    // One device's passes, and its calls of an op, do not stand for another's.
    if (runs.size() > 1 && own.verdict() == Verdict::inconclusive) {
      joined.unchecked.emplace_back("device", run[0].device)
          .cannot_judge({"its own run has no verdict"});
    }
    merge::append(all, std::move(joined));
  }
  list_items(all, list);
  print_report(console, all, list);
  for (const Json& device : document["devices"]) {
    console.line("{}: {}", device.value("label", ""), device.value("verdict", ""));
    print_backends(console, all, device["environment"].at("backends"), device["label"]);
  }
  write_report(all, document);
}

Verdict verdict_of(const gate::Comparisons& comparisons) {
  Checklist list;
  gate::add_items(comparisons, list);
  return list.verdict();
}

void add_record(gate::Record& all, const gate::Record& more, const std::string& ending) {
  if (all.commit.empty()) all = {.commit = more.commit, .machine = more.machine};
  for (const auto& [name, training] : more.trainings) all.trainings[name + ending] = training;
  for (const auto& [name, timing] : more.timings) all.timings[name + ending] = timing;
}

Exit merge_gates(const Runs& runs, bool labelled, Console& console, Json& document) {
  gate::Report all;
  for (const merge::Shards& run : runs) {
    gate::Report joined = merge::join_gate(run);
    add_sources(run, std::string(to_string(verdict_of(joined.comparisons))), document);
    if (joined.comparisons.empty() && runs.size() > 1) {
      joined.comparisons = {{"coverage", "gate", State::not_judged, "it compared nothing"}};
      joined.comparisons[0].device = run[0].device;
    }
    const std::string ending = runs.size() > 1 ? " on " + run[0].device : "";
    add_record(all.base, joined.base, ending);
    add_record(all.head, joined.head, ending);
    for (gate::Comparison& each : joined.comparisons) {
      each.name += ending;
      if (!labelled) each.device.clear();
      all.comparisons.push_back(std::move(each));
    }
  }
  Checklist list;
  report_gate(all, console, document, list);
  return Exit(list.verdict());
}

struct MergeCommand {
  std::vector<std::string> files;
  bool any_device = false;

  void run(Console& console, Json& document, Checklist& list) const {
    const Runs runs = merge::read_runs(files, any_device);
    const merge::Part& first = runs[0][0];
    const bool labelled = runs.size() > 1 || std::ranges::any_of(runs[0], [&](const auto& part) {
                            return part.device != first.device;
                          });
    // Only a finished merge reaches the document, so that a damaged file leaves no results in it.
    Json merged;
    for (const char* key : {"command", "environment", "selection", "setup"}) {
      merged[key] = first.document[key];
    }
    reading_json(first.file,
                 files.size() > 1 ? "it or a file beside it is damaged" : "the file is damaged",
                 [&] {
                   if (merged["command"] != "gate")
                     return merge_results(runs, labelled, console, merged, list);
                   const Exit exit = merge_gates(runs, labelled, console, merged);
                   Item& item = list.add("gate", "all");
                   if (exit == Exit::good) item.pass();
                   if (exit == Exit::mismatch) item.fail({});
                 });
    document.update(merged);
  }
};

/// `--json *.json` would take the first result for the output.
FileKind merged_file() {
  const auto holds = [](const std::filesystem::path& file) {
    const Json top = top_level_of(file);
    return top.contains("shards") || (top.contains("command") && top["command"] == "merge");
  };
  return {.name = "a result of `merge`", .holds = holds, .states_verdict = true};
}

Action define_merge(Options& options) {
  auto command = std::make_shared<MergeCommand>();
  options.texts("FILE", command->files, "What check, fuzz or gate wrote with --json");
  options.flag("--any-device", command->any_device,
               "The files are one run's shards, even if they come from unlike devices");
  return action_of(command);
}

const Register<Command> merge_command(Command{
    "merge", "Join the shards of a run, or the results of several devices",
    "lockstep merge shard-1.json shard-2.json --json all.json", define_merge, true, merged_file});

}  // namespace
}  // namespace lockstep::cli
