#include "harness/cli/diff_accept.hpp"

#include <algorithm>

#include "engine/base/text.hpp"

namespace lockstep::cli {
namespace {

constexpr size_t changes_shown = 8;

std::string some_names(std::vector<std::string> names, bool all) {
  const size_t more = all ? 0 : names.size() - std::min(names.size(), changes_shown);
  names.resize(names.size() - more);
  return join(names) + (more > 0 ? fmt::format(" and {} more (see --list)", more) : "");
}

void print_moved(Console& console, const GoldenChanges& changes, bool list) {
  std::vector<MovedTensor> moved = changes.moved;
  if (!list) std::ranges::stable_partition(moved, &MovedTensor::beyond);
  const size_t shown = list ? moved.size() : std::min(moved.size(), changes_shown);
  for (const MovedTensor& tensor : std::span(moved).first(shown)) {
    std::vector<std::string> parts;
    if (std::isfinite(tensor.error)) parts.push_back(fmt::format("by {:.2g}", tensor.error));
    if (!tensor.became.empty()) parts.push_back("from " + tensor.became);
    parts.emplace_back(tensor.beyond ? "beyond the tolerance" : "within the tolerance");
    console.line("    {}: {}", tensor.name, join(parts));
    if (tensor.name != changes.first) continue;
    for (const std::string& finding : changes.findings) console.line("      {}", finding);
  }
  if (shown < moved.size()) console.line("    and {} more (see --list)", moved.size() - shown);
}

void print_changes(Console& console, const GoldenChanges& changes, bool list) {
  if (changes.moved.empty()) {
    console.line("  moved: none of the {} tensors that it had too", changes.unchanged);
  } else {
    console.line("  moved: {} of {} tensors, {} beyond the earlier golden's tolerance",
                 changes.moved.size(), std::ssize(changes.moved) + changes.unchanged,
                 std::ranges::count(changes.moved, true, &MovedTensor::beyond));
    print_moved(console, changes, list);
  }
  if (!changes.added.empty()) console.line("  added: {}", some_names(changes.added, list));
  if (!changes.removed.empty()) console.line("  removed: {}", some_names(changes.removed, list));
}

void report_refusal(const DumpRefused& refused, Console& console, Json& document,
                    Checklist& items) {
  const DumpVerdict& found = refused.found;
  const bool fails = found.verdict == Verdict::fail;
  const std::string why = refused.headline + (fails ? " at " + found.first : "");
  std::vector<std::string> lines = found.lines;
  lines.insert(lines.begin(), why);
  Item& item = items.add("dump", refused.dump);
  fails ? item.fail(lines) : item.cannot_judge(lines);
  console.conclude(items,
                   {.fail = fmt::format("{} {}", refused.dump, why), .details = found.lines});
  console.line("  nothing was accepted");
  if (!fails) return;
  document["first"] = found.first;
  document["cause"] = found.cause;
}

}  // namespace

void accept_golden(const std::string& golden, const std::vector<std::string>& dumps,
                   AcceptOptions options, bool list, Console& console, Json& document,
                   Checklist& items) {
  options.progress = std::bind_front(&Console::progress, &console);
  document.update({{"first", nullptr}, {"cause", nullptr}, {"written", false}});
  Acceptance accepted;
  try {
    accepted = accept_dumps(golden, {dumps.begin(), dumps.end()}, options);
  } catch (const DumpRefused& refused) {
    return report_refusal(refused, console, document, items);
  }
  for (const std::string& dump : dumps) items.add("dump", dump).pass();
  const auto bytes = double(accepted.bytes);
  console.conclude(items,
                   {fmt::format("{} {} ({})", accepted.written ? "wrote" : "no change to", golden,
                                bytes < 1e6 ? fmt::format("{:.0f} kB", bytes / 1e3)
                                            : fmt::format("{:.1f} MB", bytes / 1e6))});
  for (const std::string& line : describe_golden(accepted.golden)) console.line("  {}", line);
  if (accepted.changes) print_changes(console, *accepted.changes, list);
  for (const std::string& warning : accepted.warnings) console.line("  warning: {}", warning);
  document.update({{"written", accepted.written},
                   {"bytes", accepted.bytes},
                   {"golden", golden_json(accepted.golden)},
                   {"changes", accepted.changes ? to_json(*accepted.changes) : Json()},
                   {"warnings", accepted.warnings}});
}

std::vector<std::string> describe_golden(const DumpGolden& golden) {
  const size_t tensors = golden.dump.tensors.size();
  const int64_t sketches = golden.sketch_count();
  std::vector<std::string> lines{
      sketches == 0 ? fmt::format("golden: {} of {} tensors kept whole", tensors, tensors)
                    : fmt::format("golden: {} of {} tensors kept as sketches, for --max-size {}",
                                  sketches, tensors, golden.max_megabytes)};
  const auto noisiest = std::ranges::max_element(
      golden.noise, {}, [](const auto& entry) { return entry.second.largest_norm(); });
  if (noisiest == golden.noise.end()) {
    lines.emplace_back("noise: none measured; accept dumps of several machines together for that");
  } else {
    lines.push_back(fmt::format("noise: from {} dumps, up to {:.2g} in {}", golden.runs,
                                noisiest->second.largest_norm(), noisiest->first));
  }
  if (const std::string flags = golden.rules.as_flags(); !flags.empty()) {
    lines.push_back("remembered: " + flags);
  }
  return lines;
}

Json golden_json(const DumpGolden& golden) {
  Json sketched = Json::array();
  for (const DumpTensor& tensor : golden.dump.tensors) {
    if (tensor.sketch) sketched.push_back(tensor.name);
  }
  Json noise = Json::array();
  for (const auto& [name, errors] : golden.noise) {
    noise.push_back({{"name", name}, {"error", errors.largest_norm()}});
  }
  return {{"tensors", golden.dump.tensors.size()},
          {"runs", golden.runs},
          {"options", golden.rules.as_flags()},
          {"sketched", sketched},
          {"noise", noise}};
}

}  // namespace lockstep::cli
