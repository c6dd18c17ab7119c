#include "bisect/wording.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::bisect {
namespace {

std::string title_of(int number, const Report& report) {
  const Commit& commit = report.range.commits[number];
  return fmt::format("{} {} ({})", commit.short_hash(), commit.subject, commit.author);
}

/// Rounded down, since no number of runs makes it certain.
std::string percent(double chance) {
  return fmt::format("{:.1f}%", std::min(std::floor(1000 * chance), 999.0) / 10);
}

std::string reason_for(const OpenQuestion& open, const Report& report) {
  if (!open.ending) return "the runs ran out; the same command with a larger --max-runs goes on";
  switch (*open.ending) {
    case Ending::untestable_end:
      if (report.untestable.contains(report.range.good)) return "the good end cannot be tested";
      return "the bad end cannot be tested";
    case Ending::unfinished_end:
      return "the ends seem alike, but their runs do not finish";
    case Ending::loses_runs:
      return "the values are alike, but the bad end's runs more often fail or give no value; hunt "
             "for that with --metric exit";
    case Ending::wrong_program:
      return "the command does not measure the checkouts; make it use the files in its current "
             "folder";
    case Ending::not_committed:
      return "the gate failed, but these commits seem alike; the cause may be in changes that were "
             "not committed, in the base's own later commits, or outside git";
    case Ending::inseparable:
      return "there is a change, but the commits that would pin it down cannot be tested";
    case Ending::unconfirmed:
      return "the chief suspect is not clearly worse than its parent; among merges, try "
             "--first-parent";
    case Ending::gradual:
      return "the change seems gradual, since the steps that were found explain little of it";
    default:
      return "the noise hides whether the ends differ";
  }
}

}  // namespace

std::string describe(const Change& change, const Report& report) {
  const std::string runs = fmt::format("{} run{} each", change.pairs, change.pairs == 1 ? "" : "s");
  if (report.counts_failures()) {
    return fmt::format("fails {:.0f}% -> {:.0f}% of {}", 100 * change.before, 100 * change.after,
                       runs);
  }
  // Enough digits to show the change.
  const double ratio = std::abs(change.before / change.size());
  const int digits = std::isfinite(ratio) && ratio > 100 ? 2 + int(std::log10(ratio)) : 4;
  std::string text = fmt::format("{0:.{2}g}{3} -> {1:.{2}g}{3}, by {4:+.3g}", change.before,
                                 change.after, digits, report.unit, change.size());
  if (std::isfinite(change.margin)) text += fmt::format(" +/- {:.2g}", change.margin);
  if (change.before > 0) text += fmt::format(" ({:+.3g}%)", 100 * change.size() / change.before);
  return text + ", in " + runs;
}

Statement describe(const Culprit& culprit, const Report& report) {
  std::string weight = "confidence " + percent(culprit.confidence);
  if (std::isfinite(culprit.share)) {
    weight += fmt::format("; explains {:.0f}% of the gap between the ends", 100 * culprit.share);
  }
  return {title_of(culprit.commit, report),
          {"from its parent: " + describe(culprit.change, report), weight}};
}

std::string describe(const Mended& mended, const Report& report) {
  return fmt::format("{} was worse than its parent too, but that is gone by {}",
                     title_of(mended.commit, report), report.range.commits[mended.by].short_hash());
}

Statement describe(const OpenQuestion& open, const Report& report) {
  constexpr size_t most_shown = 8;
  std::vector<std::string> details;
  for (const auto& [commit, chance] : open.suspects) {
    if (details.size() == most_shown) {
      details.push_back(fmt::format("and {} more", open.suspects.size() - most_shown));
      break;
    }
    details.push_back(fmt::format("suspect, at {}: {}{}", percent(chance), title_of(commit, report),
                                  report.untestable.contains(commit) ? ", untestable" : ""));
  }
  for (const int end : {report.range.good, report.range.bad}) {
    if (open.ending != Ending::untestable_end || !report.untestable.contains(end)) continue;
    details.push_back(report.untestable.at(end));
    details.push_back("the commands see only committed files, in " + report.checkout(end).string());
  }
  return {reason_for(open, report), details};
}

Statement describe_all_clear(const Report& report) {
  const Change& gap = report.findings.gap;
  // With no failure in n runs, the 95% limit of the rate is 3 / n.
  const double rare = 3.0 / gap.pairs;
  const double reach = std::abs(gap.size()) + gap.margin;
  const double share = report.counts_failures() ? std::max(rare, reach) : rare;
  std::string missed = fmt::format("a change in under {:.0f}% of runs", 100 * share);
  if (!report.counts_failures() && reach > 0) {
    missed += fmt::format(", or of under {:.2g}{},", reach, report.unit);
  }
  return {"no regression: the bad end is no worse than the good one",
          {std::abs(gap.size()) > gap.margin ? "the ends may differ a little, or for the better"
                                             : missed + " could have been missed"}};
}

}  // namespace lockstep::bisect
