#include <algorithm>
#include <utility>

#include "harness/diff/golden.hpp"
#include "harness/diff/items.hpp"

namespace lockstep {

DumpVerdict verdict_of(const DiffReport& report, const Checklist& list) {
  DumpVerdict found{list.verdict()};
  if (const TensorResult* first = report.first()) {
    found.first = shown_name(*first->expected);
    found.lines = findings_of(first->verdict);
    if (const auto& why = first->verdict.diagnosis) found.cause = to_string(why->cause);
  } else if (found.verdict != Verdict::pass) {
    for (const Paragraph& paragraph : summarize(list, {})) {
      found.lines.push_back(paragraph.headline);
      std::ranges::copy(paragraph.details, std::back_inserter(found.lines));
    }
  }
  return found;
}

Dump open_values(const std::filesystem::path& path) {
  std::optional<DumpGolden> golden = read_dump_golden(path);
  if (!golden) return open_dump_or_raw(path);
  require(golden->sketch_count() == 0,
          "{}: a golden with sketches lacks the values, so it can only be the expected side",
          path.string());
  return std::move(golden->dump);
}

DumpVerdict compare_dump_files(const std::filesystem::path& expected,
                               const std::filesystem::path& actual) {
  DiffOptions options;
  const std::optional<DumpGolden> golden = read_dump_golden(expected);
  if (golden) golden->add_to(options);
  Dump trusted = golden ? golden->dump : open_dump_or_raw(expected);
  Dump tested = open_values(actual);
  read_raw_files(trusted, tested, options.map, {});
  Checklist list;
  const DiffReport report =
      diff_dumps(trusted, tested, options, list, [](const std::string&, int64_t, int64_t) {});
  if (const std::optional<LogitsReport> logits = compare_logits(report.matching, "")) {
    doubt_other_predictions(list, report, *logits);
  }
  return verdict_of(report, list);
}

}  // namespace lockstep
