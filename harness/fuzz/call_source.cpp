#include "harness/fuzz/call_source.hpp"

#include <algorithm>
#include <set>

namespace lockstep {
namespace {

std::optional<Draw> with_inputs(const CallSpec& spec, const OpCase& test) {
  return Draw{spec, {test.call, test.make_inputs(), test.correlated, test.id}};
}

}  // namespace

std::optional<Draw> realize(const CallSpec& spec, const std::string& id) {
  try {
    const std::vector<OpCase> cases = spec.cases();
    const auto test = std::ranges::find(cases, id, &OpCase::id);
    return test == cases.end() ? std::nullopt : with_inputs(spec, *test);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

CallSource::CallSource(const Catalog& catalog, const FuzzPlan& plan) : plan_(plan) {
  for (const CaseFile& file : catalog.files) {
    if (file.ops.empty() || file.source.extension() == ".h5") continue;
    const auto settings = std::make_shared<const Setting>(read_toml(file.source));
    std::set<std::string> ops;
    for (const OpCase& test : file.ops) {
      if (plan.types.empty() || std::ranges::count(plan.types, test.call.storage) > 0) {
        ops.insert(test.call.op);
      }
    }
    for (const std::string& op : ops) {
      // An op's own file has its hard cases. Other files only call it on the way to a gradient.
      const size_t weight = settings->at("op").text() == op ? 8 : 1;
      files_of_[op].insert(files_of_[op].end(), weight, settings);
    }
  }
}

std::optional<Draw> CallSource::attempt(const std::string& op, int64_t number,
                                        Random& random) const {
  const auto& files = files_of_.at(op);
  const Setting& file = *files[random.below(std::ssize(files))];
  const std::vector<Setting>& tables = file.at("case").items();
  const Setting& table = tables[random.below(std::ssize(tables))];
  CallSpec spec = CallSpec::from(file, table, 1 + random.below(40));
  spec.name += fmt::format("-fuzz{}-{}", plan_.seed, number);
  vary(spec, random);
  const std::optional<Call> forward = spec.call();
  if (!forward || elements_of(*forward) > plan_.max_elements) return std::nullopt;

  const std::vector<OpCase> cases = spec.cases();
  std::vector<const OpCase*> fitting;
  for (const OpCase& test : cases) {
    const DType type = test.call.storage;
    if (test.call.op != op || elements_of(test.call) > plan_.max_elements) continue;
    if (!plan_.types.empty() && std::ranges::count(plan_.types, type) == 0) continue;
    // Rounding to 16 bits hides small errors.
    fitting.insert(fitting.end(), type == DType::f32 ? 3 : 1, &test);
  }
  if (fitting.empty()) return std::nullopt;
  return with_inputs(spec, *fitting[random.below(std::ssize(fitting))]);
}

std::optional<Draw> CallSource::draw(const std::string& op, int64_t number) const {
  Random random(plan_.seed, uint32_t(number), uint32_t(number >> 32));
  for (int tries = 0; tries < 100; ++tries) {
    try {
      if (std::optional<Draw> drawn = attempt(op, number, random)) return drawn;
    } catch (const InputError&) {
      continue;  // such as an index that is now out of range
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
