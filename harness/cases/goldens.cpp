#include "harness/cases/goldens.hpp"

#include <algorithm>

#include "harness/cases/network_golden.hpp"
#include "harness/cases/op_golden.hpp"

namespace lockstep {
namespace {

using Kind = GoldenFinding::Kind;

/// An op case or a network case, as far as its golden is concerned.
struct Pin {
  std::string id;
  std::function<std::string()> signature;
  std::function<Group()> record;
  std::function<Judgement(const Group&)> judge_reference;

  Judgement judge(const GoldenFile& golden) const {
    const Group& entry = golden.current(id, signature());
    return golden.blame(id, [&] { return judge_reference(entry); });
  }
};

std::vector<Pin> pins_of(const CaseFile& file, const std::vector<std::string>& filters = {}) {
  std::vector<Pin> pins;
  for (const OpCase& test : file.ops) {
    if (!test.pinned || !matches(test.id, filters)) continue;
    pins.push_back({test.id, [&test] { return test.signature; }, [&test] { return record(test); },
                    [&test](const Group& entry) { return pinned_trial(test, entry).reference; }});
  }
  for (const NetworkCase& test : file.networks) {
    if (!selects_golden(test.id, filters)) continue;
    pins.push_back({test.id, [&test] { return signature_of(test); },
                    [&test] { return record(test); },
                    [&test](const Group& entry) { return judge_reference(test, entry); }});
  }
  return pins;
}

std::vector<std::string> pinned_ids(const CaseFile& file) {
  std::vector<std::string> ids;
  for (const Pin& pin : pins_of(file)) ids.push_back(pin.id);
  return ids;
}

/// What is there to keep. A damaged golden is recorded afresh, but a foreign file is an error.
GoldenFile salvage(const std::filesystem::path& file, GoldenReport& report) {
  if (!std::filesystem::exists(file)) return GoldenFile(file);
  try {
    return GoldenFile::read(file);
  } catch (const ForeignFile&) {
    throw;
  } catch (const InputError& error) {
    report.findings.push_back({Kind::unusable, file, "", {error.what()}});
    return GoldenFile(file);
  }
}

std::optional<GoldenFinding> why_outdated(const Pin& pin, const GoldenFile& golden,
                                          const std::filesystem::path& file) {
  if (!golden.find(pin.id)) return GoldenFinding{Kind::added, file, pin.id, {}};
  try {
    const Judgement judgement = pin.judge(golden);
    if (!judgement.failed()) return std::nullopt;
    return GoldenFinding{Kind::moved, file, pin.id, judgement.details};
  } catch (const InputError&) {
    return GoldenFinding{Kind::redefined, file, pin.id, {}};
  }
}

}  // namespace

bool selects_golden(const std::string& id, const std::vector<std::string>& filters) {
  const auto extends_id = [&](const std::string& filter) { return filter.starts_with(id + "/"); };
  return matches(id, filters) || std::ranges::any_of(filters, extends_id);
}

std::vector<std::string> golden_ids(const Catalog& catalog,
                                    const std::vector<std::string>& filters) {
  std::vector<std::string> ids;
  for (const CaseFile& file : catalog.files) {
    for (const Pin& pin : pins_of(file, filters)) ids.push_back(pin.id);
  }
  return ids;
}

GoldenFile read_golden(const CaseFile& file) {
  GoldenFile golden = GoldenFile::read(file.golden);
  golden.require_only(pinned_ids(file));
  return golden;
}

GoldenReport verify_goldens(const Catalog& catalog, const std::vector<std::string>& filters,
                            const Progress& progress, Checklist& list) {
  GoldenReport report{.cases = std::ssize(golden_ids(catalog, filters))};
  int64_t done = 0;
  for (const CaseFile& file : catalog.files) {
    const std::vector<Pin> pins = pins_of(file, filters);
    if (pins.empty()) continue;
    try {
      const GoldenFile golden = read_golden(file);
      for (const Pin& pin : pins) {
        progress(pin.id, done++, report.cases);
        const Judgement judgement = pin.judge(golden);
        Item& item = list.add("golden", pin.id);
        judgement.judged() ? item.pass() : item.waive("its outputs are all NaN");
        if (!judgement.failed()) continue;
        item.fail(judgement.details);
        report.findings.push_back({Kind::moved, file.golden, pin.id, judgement.details});
      }
    } catch (const InputError& error) {
      list.add_error(error.what());
      report.findings.push_back({Kind::unusable, file.golden, "", {error.what()}});
    }
  }
  return report;
}

GoldenReport update_goldens(const Catalog& catalog, const std::vector<std::string>& filters,
                            const Progress& progress) {
  GoldenReport report{.cases = std::ssize(golden_ids(catalog, filters))};
  int64_t done = 0;
  std::vector<GoldenFile> changed;
  for (const CaseFile& file : catalog.files) {
    const std::vector<Pin> pins = pins_of(file, filters);
    if (pins.empty()) continue;
    const size_t findings_before = report.findings.size();
    GoldenFile golden = salvage(file.golden, report);
    const std::vector<std::string> known = pinned_ids(file);
    for (const std::string& id : golden.ids()) {
      if (std::ranges::count(known, id) > 0) continue;
      golden.erase(id);
      report.findings.push_back({Kind::removed, file.golden, id, {}});
    }
    for (const Pin& pin : pins) {
      progress(pin.id, done++, report.cases);
      if (const auto finding = why_outdated(pin, golden, file.golden)) {
        golden.set(pin.id, pin.signature(), pin.record());
        report.findings.push_back(*finding);
      }
    }
    if (report.findings.size() > findings_before) changed.push_back(std::move(golden));
  }
  // Only now, so that a bad case cannot end the run with changes made and never reported.
  for (const GoldenFile& golden : changed) golden.write();
  return report;
}

}  // namespace lockstep
