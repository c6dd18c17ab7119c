#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/backends/backends.hpp"
#include "harness/cli/catalog_options.hpp"
#include "harness/cli/check_output.hpp"

namespace lockstep::cli {
namespace {

struct CheckCommand {
  CatalogOptions catalog_options;
  Selection selection;
  std::vector<std::string> backends;
  std::vector<std::string> dtypes;
  std::string suite = "quick";
  bool list = false;
  bool exact_buffers = false;

  /// A filter that matches nothing is a mistake even beside one that matches.
  void require_matches(const Catalog& catalog) const {
    const std::vector<std::string> selected = selected_ids(catalog, selection);
    const std::vector<std::string> all = selected_ids(catalog, {.suite = Suite::huge});
    for (const std::string& filter : selection.filters) {
      const auto matching = [&](const std::string& id) { return matches(id, {filter}); };
      if (std::ranges::any_of(selected, matching)) continue;
      if (std::ranges::none_of(all, matching)) throw Unavailable(unmatched_filter(filter, all));
      fail<Unavailable>("the filter '{}' matches no case in the {} suite{}; try --suite {}", filter,
                        suite,
                        selection.ops.empty() && dtypes.empty() ? "" : " of those ops and types",
                        selection.suite == Suite::quick ? "full" : "huge");
    }
  }

  std::string rerun(const std::string& program, const Result& result) const {
    std::string command = shell_word(program) + " check";
    const bool gap = result.case_id == "coverage";
    const bool network = result.case_id.starts_with(whole_network);
    if (!gap) command += " " + shell_word(result.case_id);
    if (gap && !result.op.empty()) command += " --op " + result.op;
    if (!result.backend.empty()) command += " --backend " + result.backend;
    if (!result.saved_on.empty()) command += " --backend " + result.saved_on;
    if (gap && result.op.empty()) command += " --require " + result.backend;
    const std::string& kernel = network ? selection.kernel : result.kernel;
    if (!gap && !kernel.empty()) command += " --kernel " + kernel;
    if (selection.suite != Suite::quick) command += " --suite " + suite;
    return command + catalog_options.flags();
  }

  Exit run(Console& console, Json& document) {
    document["results"] = Json::array();
    selection.filters = catalog_options.filters;
    selection.suite = Suite(std::ranges::find(suite_names(), suite) - suite_names().begin());
    for (const std::string& dtype : dtypes) selection.precisions.push_back(parse_precision(dtype));
    selection.guard_zones = !exact_buffers;
    const Catalog catalog = catalog_options.load(console, selection.ops);
    require_matches(catalog);
    if (list) {
      document["cases"] = selected_ids(catalog, selection);
      for (const std::string& id : selected_ids(catalog, selection)) console.line("{}", id);
      return Exit::good;
    }

    if (backends.empty()) backends = backend_names();
    backends.insert(backends.end(), selection.required.begin(), selection.required.end());
    const std::vector<Target> targets = open_targets(backends);
    const CheckReport report = run_check(catalog, selection, targets, progress_on(console));
    const Rerun command = [&](const Result& result) { return rerun(console.program, result); };
    print_report(console, report, targets, command);
    add_to_json(document, report, targets, command);
    return Exit(report.verdict());
  }
};

Action define(Options& options) {
  auto command = std::make_shared<CheckCommand>();
  command->catalog_options.declare(options);
  options.texts("--backend", command->backends, "ref, cpu, opencl or cuda (default: all)");
  options.texts("--require", command->selection.required, "Fail if this backend cannot run");
  options.text("--suite", command->suite, "Each includes those before it", suite_names());
  options.texts("--op", command->selection.ops, "Only this op's cases, or 'network'");
  options.texts("--dtype", command->dtypes, "Only the cases in f32, f16, bf16 or tf32");
  options.text("--kernel", command->selection.kernel, "Only this row, such as cpu/im2col");
  options.flag("--list", command->list, "Print the selected cases' ids and run nothing");
  options.flag("--exact-buffers", command->exact_buffers,
               "Leave out the guard zones, which would blind a memory checker");
  return [command](Console& console, Json& document) { return command->run(console, document); };
}

const Register<Command> check(Command{
    "check", "Run the cases on every kernel, against the goldens and the oracle",
    "lockstep check conv2d --backend cpu --require opencl", define, true});

}  // namespace
}  // namespace lockstep::cli
