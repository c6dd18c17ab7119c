#include "harness/cases/known_writer.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "engine/base/file.hpp"
#include "engine/base/output.hpp"
#include "engine/base/text.hpp"
#include "engine/io/toml.hpp"

namespace lockstep {
namespace {

/// Why no entry can stand for this failure, or "".
std::string obstacle_to_entry(const Result& result) {
  const Judgement& judgement = result.judgement;
  if (judgement.status != Status::fail) {
    return fmt::format("it {}, which is never excused", to_string(judgement.status));
  }
  if (result.backend == "ref") return "the reference itself differs from its golden";
  if (result.op == whole_network) {
    return "a whole network is judged only up to its first wrong tensor, so an entry would hide "
           "the rest";
  }
  if (result.op.empty() || result.kernel.empty()) return "it is not the failure of a kernel";
  if (judgement.findings.empty()) return "the result lacks its findings; run check again";
  if (judgement.breaks(Rule::stray_write)) {
    return "a stray write has no measured size, so an entry would excuse a larger one";
  }
  if (judgement.breaks(Rule::barred) || judgement.breaks(Rule::memory) ||
      judgement.breaks(Rule::lost_device)) {
    return "the call could not be made or finished";
  }
  return "";
}

/// The least number of three digits that is not below it.
double rounded_up(double value) {
  const auto to_three_digits = [](double number) {
    return std::strtod(fmt::format("{:.2e}", number).c_str(), nullptr);
  };
  const double closest = to_three_digits(value);
  if (closest >= value) return closest;
  return std::max(value,
                  to_three_digits(closest + std::pow(10, std::floor(std::log10(value)) - 2)));
}

std::string entry_text(const Result& result, const Finding& finding, const KnownRequest& request) {
  std::string text = fmt::format("\n# {}\n[[deviation]]\n", printable(finding.message, "\n# "));
  const auto add = [&](const char* key, const std::string& value) {
    if (!value.empty()) text += fmt::format("{} = {}\n", key, toml_string(value));
  };
  add("op", result.op);
  add("kernel", result.kernel);
  add("id", result.case_id);
  add("layer", result.layer);
  add("output", finding.tensor);
  add("when", finding.when);
  add("rule", std::string(to_string(finding.rule)));
  if (finding.rule == Rule::values) {
    add("places", finding.places);
    if (!std::isfinite(finding.expected)) text += fmt::format("expected = {}\n", finding.expected);
    if (!finding.is_finite()) text += fmt::format("got = {:.6g}\n", finding.actual);
    if (std::isfinite(finding.used)) {
      text += fmt::format("ceiling = {}\n", rounded_up(finding.used));
    }
    if (finding.error > 0) text += fmt::format("error = {}\n", rounded_up(finding.error));
  } else {
    add("message", finding.message);
  }
  const auto version = request.seen_with.find(result.backend);
  add("seen_with", version == request.seen_with.end() ? result.backend : version->second);
  return text + fmt::format("reason = {}\n", toml_string(request.reason));
}

std::vector<KnownDeviation> drafts_in(const std::string& text, const std::filesystem::path& file) {
  return load_known_deviations(parse_toml(text, file), Reasons::optional);
}

Item& list_failure(const Result& result, Checklist& list) {
  Item& item = list.add("failure", result.case_id);
  for (const std::string* part : {&result.layer, &result.op, &result.saved_on}) {
    if (!part->empty() && result.case_id.find(*part) == std::string::npos) item.name += " " + *part;
  }
  item.name += " on " + (result.kernel.empty() || result.op == whole_network ? result.backend
                                                                             : result.kernel);
  return item;
}

}  // namespace

KnownWritten write_known_deviations(const std::vector<Result>& results, const KnownRequest& request,
                                    Checklist& list) {
  const std::filesystem::path& file = request.file;
  const FileKind kind{"a list of known deviations", [](const std::filesystem::path& existing) {
                        drafts_in(read_file(existing), existing);
                        return true;
                      }};
  std::string text = !is_stream(file) && std::filesystem::exists(file) ? read_file(file) : "";
  // A wider entry may have been over in that run, and so is no sign that a finding is covered.
  std::multimap<std::string, KnownDeviation> by_case;
  for (const KnownDeviation& known : drafts_in(text, file)) {
    for (const std::string& id : known.ids) by_case.emplace(id, known);
  }
  if (!text.empty() && !text.ends_with('\n')) text += '\n';

  KnownWritten written;
  for (const Result& result : results) {
    if (!result.judgement.failed()) continue;
    if (const std::string obstacle = obstacle_to_entry(result); !obstacle.empty()) {
      list_failure(result, list).cannot_judge({"not written: " + obstacle});
      continue;
    }
    for (const Finding& finding : result.judgement.findings) {
      const auto [first, last] = by_case.equal_range(result.case_id);
      const auto has_it = [&](const auto& entry) { return covers(entry.second, result, finding); };
      if (finding.excused || std::any_of(first, last, has_it)) continue;
      const std::string entry = entry_text(result, finding, request);
      by_case.emplace(result.case_id, drafts_in(entry, "a new entry").at(0));
      text += text.empty() ? entry.substr(1) : entry;
      ++written.entries;
    }
    list_failure(result, list).pass();
    ++written.failures;
  }
  // This also refuses a file whose deviations are an inline array, to which no table can be added.
  written.without_reason = std::ranges::count(drafts_in(text, file), "", &KnownDeviation::reason);
  if (written.entries > 0) write_output(file, kind, text);
  return written;
}

}  // namespace lockstep
