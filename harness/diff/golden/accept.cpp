// Makes a golden of dumps, once each has shown that it is fit for one.

#include <algorithm>
#include <set>
#include <utility>

#include "engine/base/file.hpp"
#include "engine/base/text.hpp"
#include "harness/diff/golden.hpp"
#include "harness/diff/golden/budget.hpp"
#include "harness/diff/roles.hpp"
#include "harness/tensors/blocks.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

void require_apart(const fs::path& golden, const fs::path& dump) {
  const fs::path within = fs::weakly_canonical(fs::absolute(golden))
                              .lexically_relative(fs::weakly_canonical(fs::absolute(dump)));
  require(within != ".", "{}: it is a dump to accept, so it is not overwritten", golden.string());
  require(within.empty() || *within.begin() == "..",
          "{}: it would lie inside the dump {}; keep it elsewhere", golden.string(), dump.string());
}

bool pattern_fits_entry(const std::string& pattern, const Dump& dump) {
  const auto fits = [&](const auto& entry) { return bool(fit_pattern(pattern, entry.name)); };
  return std::ranges::any_of(dump.tensors, fits) || std::ranges::any_of(dump.attributes, fits) ||
         std::ranges::any_of(dump.skipped, fits);
}

bool has_raw_files(const Dump& dump) {
  return std::ranges::any_of(dump.skipped,
                             [](const SkippedEntry& entry) { return !entry.raw_file.empty(); });
}

/// The dump as its golden will have it. What is left out keeps only its name.
Dump kept_part(Dump dump, const std::vector<std::string>& left_out) {
  constexpr int64_t largest_other_entry = 1 << 20;
  const Matching rules{.left_out = left_out};
  for (std::vector<DumpTensor>* tensors : {&dump.tensors, &dump.attributes}) {
    for (DumpTensor& tensor : *tensors) {
      tensor.origin += " as accepted";
      if (rules.leaves_out(tensor.name)) dump.skipped.push_back({tensor.name});
    }
    std::erase_if(*tensors, [&](const DumpTensor& each) { return rules.leaves_out(each.name); });
  }
  for (SkippedEntry& entry : dump.skipped) {
    if (rules.leaves_out(entry.name)) entry = {entry.name, "left out of the golden", false};
    if (!entry.may_hold_results || entry.size > largest_other_entry) entry.open = nullptr;
    entry.origin += " as accepted";
    entry.raw_file.clear();
  }
  return dump;
}

/// The same values on both sides pass, but a golden that holds these is seldom meant.
std::vector<std::string> odd_values_in(const Dump& dump) {
  std::vector<std::string> lost;
  bool all_zeros = true;
  for (const DumpTensor& tensor : dump.tensors) {
    if (tensor.count() == 0) continue;
    bool finite = true;
    each_block_of(tensor, [&](const TensorReader&, int64_t, std::span<const double> values) {
      finite = finite && std::ranges::all_of(values, [](double x) { return x < HUGE_VAL; });
      all_zeros = all_zeros && (names_what_is_fed(tensor.name) ||
                                std::ranges::all_of(values, [](double x) { return x == 0; }));
    });
    if (!finite) lost.push_back(shown_name(tensor));
  }
  if (all_zeros) return {"every computed value is zero; check that the model ran"};
  if (lost.empty()) return {};
  return {fmt::format("{} holds NaN or +inf{}, which every later dump must repeat", lost[0],
                      lost.size() > 1 ? fmt::format(", as do {} more", lost.size() - 1) : "")};
}

class Acceptor {
 public:
  Acceptor(AcceptOptions options, Acceptance& result)
      : options_(std::move(options)), result_(result), golden_(result.golden) {}

  void take_values(const fs::path& path) {
    Dump first = open_values(path);
    Dump twin = first;
    read_raw_files(first, twin, {}, has_raw_files(first) ? options_.raw : RawOptions());
    const DiffOptions& given = options_.diff;
    golden_.rules = {given.tolerance, given.gradients, given.any_layout};
    std::set<std::string> left_out;
    for (const NameRule& rule : given.map) {
      if (rule.actual == "-" && pattern_fits_entry(rule.expected, first)) {
        left_out.insert(rule.expected);
      }
    }
    golden_.rules.left_out.assign(left_out.begin(), left_out.end());
    golden_.dump = kept_part(first, golden_.rules.left_out);
    require(!golden_.dump.tensors.empty(), "the map leaves out every tensor of {}", first.path);
    require_pass(first, "could never earn a pass");
    std::ranges::copy(odd_values_in(golden_.dump), std::back_inserter(result_.warnings));
  }

  void take_noise(const fs::path& path) {
    Dump& other = others_.emplace_back(open_values(path));
    if (has_raw_files(other)) {
      read_raw_files(golden_.dump, other, options_for(other).map, options_.raw);
    }
    require_tensors(other);
    DiffOptions options = options_for(other);
    options.stored_noise = {.measuring = true};
    Checklist list;
    const DiffReport report = diff_dumps(golden_.dump, other, options, list, options_.progress);
    const std::string disagrees = "disagrees with " + golden_.dump.path;
    if (report.first()) throw DumpRefused(other.path, verdict_of(report, list), disagrees);
    for (const DumpTensor* extra : report.matching.extra) {
      if (options.only_common || extra->attribute) continue;
      if (report.matching.leaves_out_partner(extra->name)) continue;
      throw DumpRefused(other.path,
                        {Verdict::fail,
                         shown_name(*extra),
                         {fmt::format("missing: {} has no tensor of this name", golden_.dump.path),
                          "try: pair the names with --map, or pass --common if it is meant"},
                         "missing"},
                        disagrees);
    }
    record_noise(report);
  }

  /// With the noise and the sketches, as the file will judge them.
  void check_others() const {
    for (const Dump& other : others_) require_pass(other, "would not pass the golden");
  }

 private:
  /// One map serves dumps from several programs, so each gets the lines that concern it.
  DiffOptions options_for(const Dump& other) const {
    DiffOptions options = options_.diff;
    const std::vector<Matching::Pair> pairs = match_tensors(golden_.dump, other, {}).pairs;
    const bool same_names = std::ranges::all_of(pairs, &Matching::Pair::actual);
    std::erase_if(options.map, [&](const NameRule& rule) {
      return rule.actual != "-" ? same_names
                                : !pattern_fits_entry(rule.expected, golden_.dump) &&
                                      !pattern_fits_entry(rule.expected, other);
    });
    options.may_guess = false;
    options.stored_noise.by_name = golden_.noise;
    return options;
  }

  void require_pass(const Dump& dump, const std::string& otherwise) const {
    Checklist list;
    const DiffReport report =
        diff_dumps(golden_.dump, dump, options_for(dump), list, options_.progress);
    if (list.verdict() == Verdict::pass) return;
    throw DumpRefused(dump.path, verdict_of(report, list), otherwise);
  }

  void record_noise(const DiffReport& report) {
    std::vector<double> errors;
    const TensorResult* widened = nullptr;
    double last = 0;
    Coarseness coarseness;
    for (const TensorResult& result : report.tensors) {
      const PairVerdict& verdict = result.verdict;
      errors.push_back(verdict.error);
      if (result.actual) coarseness.add(*result.expected, *result.actual, verdict);
      // What is left open for its pattern may be a fault, and must not excuse itself.
      const bool patterned = !verdict.open.empty() && verdict.faint;
      // A kink in one run says nothing of another, and is excused where it recurs.
      const bool kinked = verdict.excuse == Excuse::kink || verdict.tolerance.after_kink;
      if (!verdict.errors || verdict.excuse == Excuse::only_noise || patterned || kinked ||
          names_what_is_fed(result.expected->name)) {
        continue;
      }
      if (!widened && (verdict.tolerance.measured || !verdict.open.empty())) widened = &result;
      add_noise(*result.expected, *verdict.errors, last, coarseness.tolerance);
      last = verdict.errors->norm;
    }
    if (std::ranges::count(errors, 0) == std::ssize(errors) || !seen_.insert(errors).second) {
      result_.warnings.push_back(
          fmt::format("{} has the very values of an earlier dump, so it measures no noise",
                      report.actual.path));
      return;
    }
    ++golden_.runs;
    if (!widened) return;
    result_.warnings.push_back(fmt::format(
        "from {} on, {} differs by more than the usual rules pass ({:.2g} in norm). It is spread "
        "like rounding, so it counts as noise: be sure that both dumps are correct",
        shown_name(*widened->expected), report.actual.path, widened->verdict.error));
  }

  void add_noise(const DumpTensor& tensor, PairErrors errors, double before, double coarseness) {
    // One run is one draw, which may be lucky: the more so, the fewer the elements.
    errors.norm = std::max(errors.norm, before / 2) * (1 + 2 / double(tensor.count()));
    const double sum = errors.norm + errors.element + errors.slice;
    if (sum > 0 && std::isfinite(sum)) golden_.noise[tensor.name].add(coarseness, errors);
  }

  AcceptOptions options_;
  Acceptance& result_;
  DumpGolden& golden_;
  std::vector<Dump> others_;
  std::set<std::vector<double>> seen_;  ///< Each dump's errors, by which a copy is known.
};

/// A damaged one may be replaced, since that is how it is mended.
std::optional<DumpGolden> earlier_golden(const fs::path& file, std::vector<std::string>& warnings) {
  // Such a pointer may stand for any file, and its own error says what to do.
  if (fs::is_regular_file(file) && file_starts_with(file, "version https://git-lfs")) {
    return read_dump_golden(file);
  }
  require_replaceable(file, dump_golden_kind());
  try {
    return read_dump_golden(file);
  } catch (const InputError&) {
    warnings.emplace_back(
        "the earlier golden could not be read, so its options are lost and nothing shows what "
        "moved");
    return {};
  }
}

}  // namespace

DumpRefused::DumpRefused(std::string of_dump, DumpVerdict why, std::string reason)
    : InputError(fmt::format("{} {}{}: {}", of_dump, reason,
                             why.first.empty() ? "" : " at " + why.first, join(why.lines, "; "))),
      dump(std::move(of_dump)),
      found(std::move(why)),
      headline(std::move(reason)) {}

Acceptance accept_dumps(const fs::path& golden, const std::vector<fs::path>& dumps,
                        const AcceptOptions& options) {
  require(!dumps.empty(), "{}: there is no dump to accept", golden.string());
  require(!is_stream(golden), "{}: a golden must be a file", golden.string());
  for (const fs::path& dump : dumps) require_apart(golden, dump);
  Acceptance result;
  const std::optional<DumpGolden> earlier = earlier_golden(golden, result.warnings);
  AcceptOptions all = options;
  if (earlier) earlier->rules.add_to(all.diff);
  DumpGolden& fresh = result.golden;
  fresh.max_megabytes = options.max_megabytes.value_or((earlier ? *earlier : fresh).max_megabytes);

  Acceptor acceptor(all, result);
  acceptor.take_values(dumps[0]);
  for (const fs::path& dump : std::span(dumps).subspan(1)) acceptor.take_noise(dump);
  if (earlier) result.changes = changes_from(*earlier, fresh.dump, options.progress);
  sketch_to_fit(fresh.dump, 1e6 * fresh.max_megabytes);
  acceptor.check_others();
  if (earlier && earlier->runs > 1 && fresh.runs == 1) {
    result.warnings.push_back(fmt::format(
        "the earlier golden had the noise of {} dumps, and this one has none", earlier->runs));
  }

  const std::string image = image_of(fresh);
  result.bytes = std::ssize(image);
  if (double(result.bytes) > 1e6 * fresh.max_megabytes && fresh.max_megabytes > 0) {
    result.warnings.push_back(
        fmt::format("it does not fit in {} MB even with the coarsest sketches; save fewer tensors",
                    fresh.max_megabytes));
  }
  result.written = !earlier || fs::file_size(golden) != image.size() || read_file(golden) != image;
  if (result.written) write_output(golden, dump_golden_kind(), image);
  return result;
}

}  // namespace lockstep
