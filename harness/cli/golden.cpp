#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "harness/cli/catalog_options.hpp"

namespace lockstep::cli {
namespace {

using Kind = GoldenFinding::Kind;
constexpr std::array kind_names{"unusable", "moved", "added", "redefined", "removed"};

Exit print_verification(Console& console, const GoldenReport& report) {
  if (report.findings.empty()) {
    console.verdict("PASS", fmt::format("the reference agrees with {} goldens", report.cases));
    return Exit::good;
  }
  Exit exit = Exit::mismatch;
  for (const GoldenFinding& finding : report.findings) {
    if (finding.kind == Kind::unusable) {
      console.verdict("ERROR", finding.details[0]);
      exit = Exit::bad_input;
    } else {
      console.verdict("FAIL",
                      fmt::format("{}: the reference no longer agrees with {}", finding.case_id,
                                  finding.file.string()),
                      finding.details);
    }
  }
  return exit;
}

Exit print_update(Console& console, const GoldenReport& report) {
  std::set<std::filesystem::path> files;
  for (const GoldenFinding& finding : report.findings) {
    if (files.insert(finding.file).second) console.line("wrote {}", finding.file.string());
    console.line("  {:<9} {}", kind_names[size_t(finding.kind)], finding.case_id);
    for (const std::string& detail : finding.details) console.line("      {}", detail);
  }
  console.line("{} goldens are up to date; {} files written", report.cases, files.size());
  return Exit::good;
}

struct GoldenCommand {
  std::string action;
  CatalogOptions catalog_options;

  Exit run(Console& console, Json& document) const {
    const Catalog catalog = catalog_options.load(console);
    const std::vector<std::string>& filters = catalog_options.filters;
    for (const std::string& filter : filters) {
      if (!golden_ids(catalog, {filter}).empty()) continue;
      throw Unavailable(unmatched_filter(filter, golden_ids(catalog, {})));
    }
    const bool update = action == "update";
    const GoldenReport report =
        (update ? update_goldens : verify_goldens)(catalog, filters, progress_on(console));
    if (report.cases == 0) fail<Unavailable>("none of the cases has a golden");

    document["findings"] = Json::array();
    for (const GoldenFinding& finding : report.findings) {
      document["findings"].push_back({{"kind", kind_names[size_t(finding.kind)]},
                                      {"file", finding.file.string()},
                                      {"case", finding.case_id},
                                      {"details", finding.details}});
    }
    return update ? print_update(console, report) : print_verification(console, report);
  }
};

Action define_golden(Options& options) {
  auto command = std::make_shared<GoldenCommand>();
  options.text("ACTION", command->action, "Hold the reference to them, or record what changed",
               {"verify", "update"});
  command->catalog_options.declare(options);
  return action_of(command);
}

const Register<Command> golden_command(Command{
    "golden", "Verify or update the stored tensors",
    "lockstep golden update --cases my/cases --golden my/golden", define_golden});

}  // namespace
}  // namespace lockstep::cli
