#include "harness/selftest/selftest.hpp"

#include <algorithm>

#include "engine/backends/backends.hpp"
#include "engine/base/text.hpp"
#include "engine/plugin/plugin.hpp"

namespace lockstep {
namespace {

void record(Specimen& specimen, const Result& result, Suite suite) {
  const Status status = result.judgement.status;
  const bool own = result.kernel.starts_with(specimen.name + "/");
  if (own && (status == Status::pass || status == Status::fail)) ++specimen.checks;
  if (!result.judgement.failed()) return;
  if (specimen.failures++ == 0) {
    specimen.first_failure = result;
    specimen.needed = suite;
  }
  if (result.op != whole_network) specimen.accused.insert(result.op);
}

/// The ordinary check, which is told nothing but the backends' names.
void check_together(const std::vector<Specimen*>& group, const Catalog& catalog,
                    const Selection& selection) {
  if (group.empty()) return;
  std::vector<std::string> names;
  names.reserve(group.size());
  for (const Specimen* specimen : group) names.push_back(specimen->name);
  const CheckReport report = run_check(catalog, selection, open_targets(names), [](auto&&...) {});
  require(report.errors.empty(), "{}", join(report.errors, "\n"));
  for (const Result& result : report.results) {
    const auto specimen = std::ranges::find(group, result.backend, &Specimen::name);
    if (specimen == group.end()) {
      require(!result.judgement.failed(), "{}: {}", result.case_id, result.judgement.details[0]);
    } else if (result.case_id != "coverage") {  // an idle specimen shows in its count of checks
      record(**specimen, result, selection.suite);
    }
  }
}

/// The specimens share each case's oracle. The first honest one is the others' twin.
void check_op(const std::string& op, const std::vector<Specimen*>& group, const Catalog& catalog,
              Suite suite) {
  Selection selection{.suite = suite, .ops = {op}};
  for (const Specimen* specimen : group) {
    for (const DType type : specimen->types) selection.precisions.push_back({type});
  }
  PerPeer<bool> twin_rejected{};
  const OutputWitness scorer([&](const Backend& backend, const Trial& trial, const auto& outputs) {
    Specimen& specimen = **std::ranges::find(group, backend.name(), &Specimen::name);
    const PerPeer<bool> rejected = peers_reject(trial, outputs);
    if (specimen.honest() && &specimen == group[0]) twin_rejected = rejected;
    ++specimen.calls_scored;
    for (size_t peer = 0; peer < rejected.size(); ++peer) {
      if (!rejected[peer] || (!specimen.honest() && twin_rejected[peer])) continue;
      ++specimen.peer_rejections[peer];
    }
  });
  check_together(group, catalog, selection);
}

template <class Predicate>
std::vector<Specimen*> those(std::vector<Specimen>& specimens, Predicate wanted) {
  std::vector<Specimen*> group;
  for (Specimen& specimen : specimens) {
    if (!specimen.fatal() && wanted(specimen)) group.push_back(&specimen);
  }
  return group;
}

/// A network's buffers have no guard zones, so such a kernel would corrupt this process.
bool writes_out_of_bounds(const Specimen& specimen) {
  return specimen.first_failure &&
         matches(join(specimen.first_failure->judgement.details), {": the kernel wrote "});
}

struct NetworkUse {
  std::string id;
  std::set<std::pair<std::string, DType>> calls;
  int64_t size = 0;

  bool uses(const Specimen& specimen) const {
    return std::ranges::any_of(calls, [&](const auto& call) {
      return specimen.ops.contains(call.first) && specimen.types.contains(call.second);
    });
  }
};

/// The smallest first.
std::vector<NetworkUse> networks_of(const Catalog& catalog, Suite suite) {
  std::vector<NetworkUse> networks;
  for (const CaseFile& file : catalog.files) {
    for (const NetworkCase& test : file.networks) {
      if (test.suite > suite) continue;
      NetworkUse& network = networks.emplace_back(NetworkUse{test.id});
      for (const Mode mode : {Mode::training, Mode::inference}) {
        const Model model = build_model(*test.network, {mode, test.batch, test.precision});
        network.size = model.stored_values() * test.batch;
        for (const Node& node : model.graph.nodes()) {
          network.calls.emplace(node.call.op, node.call.storage);
        }
      }
    }
  }
  std::ranges::stable_sort(networks, {}, &NetworkUse::size);
  return networks;
}

void check_network(const NetworkUse& network, std::vector<Specimen>& specimens,
                   const Catalog& catalog, const Extent& extent) {
  std::vector<Specimen*> group = those(specimens, [&](const Specimen& s) {
    return network.uses(s) && s.networks < extent.networks && !writes_out_of_bounds(s);
  });
  for (Specimen* specimen : group) ++specimen->networks;
  check_together(group, catalog, {{network.id + "/isolated"}, extent.suite});
  // Only the isolated way names ops. The others could add nothing but false alarms.
  std::erase_if(group, [](const Specimen* s) { return !s->honest(); });
  check_together(group, catalog,
                 {{network.id + "/free", network.id + "/unobserved"}, extent.suite});
}

}  // namespace

std::vector<Specimen> specimens_of(const std::vector<std::string>& backends) {
  std::vector<Specimen> specimens;
  for (const std::string& name : backends) {
    const auto backend = require_backend(name);
    const std::string text = backend->describe().at("device");
    const size_t colon = text.find(": ");
    require(colon != std::string::npos,
            "the description of '{}' is '{}', but must start with 'honest: ' or a kind of fault, "
            "such as 'tail: '",
            name, text);
    Specimen& specimen =
        specimens.emplace_back(Specimen{name, text.substr(0, colon), text.substr(colon + 2)});
    for (const Kernel& row : backend->kernels()) {
      if (is_borrowed(*backend, row)) continue;
      specimen.ops.insert(row.op);
      specimen.types.insert(row.types.begin(), row.types.end());
    }
  }
  std::ranges::stable_partition(specimens, &Specimen::honest);
  return specimens;
}

void examine(std::vector<Specimen>& specimens, const Catalog& catalog, const Extent& extent,
             const CheckApart& check_apart, const Progress& progress) {
  std::vector<std::pair<std::string, std::function<void()>>> steps;
  std::set<std::string> ops;
  for (Specimen& specimen : specimens) {
    if (!specimen.fatal()) {
      ops.insert(specimen.ops.begin(), specimen.ops.end());
      continue;
    }
    steps.emplace_back(specimen.name, [&] {
      for (const Result& result : check_apart(specimen)) record(specimen, result, Suite::quick);
    });
  }
  for (const std::string& op : ops) {
    steps.emplace_back(op, [&] {
      auto group = those(specimens, [&](const Specimen& s) { return s.ops.contains(op); });
      check_op(op, group, catalog, extent.suite);
      std::erase_if(group, [](const Specimen* s) { return !s->honest() && s->caught(); });
      if (extent.suite == Suite::quick && !group.empty() && !group.back()->honest()) {
        check_op(op, group, catalog, Suite::full);
      }
    });
  }
  const std::vector<NetworkUse> networks = networks_of(catalog, extent.suite);
  for (const NetworkUse& network : networks) {
    steps.emplace_back(network.id, [&] { check_network(network, specimens, catalog, extent); });
  }
  for (int64_t done = 0; const auto& [name, step] : steps) {
    progress(name, done++, std::ssize(steps));
    step();
  }
}

}  // namespace lockstep
