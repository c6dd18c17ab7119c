// From labels as files have them, such as words or numbers from 1, to the classes' numbers.

#include <algorithm>
#include <cmath>
#include <map>

#include "harness/data/names.hpp"
#include "harness/data/parts.hpp"
#include "harness/tensors/dump.hpp"

namespace lockstep {
namespace {

struct LabelUse {
  std::optional<double> number;
  int64_t count = 0;
  std::string first_place;
};

std::string label_text(const DataPart& part, double label) {
  // Adding zero turns -0 into 0.
  return part.label_words.empty() ? fmt::format("{}", label + 0.0)
                                  : part.label_words[size_t(label)];
}

/// By their text.
using LabelUses = std::map<std::string, LabelUse>;

void add_label_uses(const DataPart& part, LabelUses& uses) {
  const IdxArray& labels = part.split.fields[labels_field];
  std::map<double, LabelUse*> by_value;
  for (int64_t i = 0, count = element_count(labels.shape); i < count; ++i) {
    LabelUse*& use = by_value[labels[i]];
    if (!use) use = &uses[label_text(part, labels[i])];
    if (use->count++ > 0) continue;
    use->first_place = part.place(labels_field, i);
    if (!part.label_words.empty()) continue;
    use->number = labels[i];
    require(labels[i] == std::floor(labels[i]),
            "{}: the label {} is no whole number, so it is no class; for regression, leave "
            "'classes' out of the network and end it with \"mean_squared_error\"",
            use->first_place, labels[i]);
  }
}

/// What "Yes", "yes" and "yes." have in common.
std::string loose_label(const std::string& name) {
  return folded_name(name.substr(0, name.size() - size_t(name.size() > 1 && name.ends_with('.'))));
}

/// Each under its commonest spelling.
LabelUses without_respellings(const LabelUses& uses) {
  std::map<std::string, const LabelUses::value_type*> commonest;
  for (const auto& entry : uses) {
    const LabelUses::value_type*& best = commonest[loose_label(entry.first)];
    if (!best || entry.second.count >= best->second.count) best = &entry;
  }
  LabelUses fewer;
  for (const auto& entry : commonest) fewer.insert(*entry.second);
  return fewer;
}

/// Each class by its name, and by the `uses` that can only be other spellings of that.
std::map<std::string, double> classes_by_spelling(const std::vector<std::string>& names,
                                                  const LabelUses& uses) {
  std::map<std::string, double> classes;
  std::map<std::string, std::vector<double>> loosely;
  for (size_t i = 0; i < names.size(); ++i) {
    classes[names[i]] = double(i);
    loosely[loose_label(names[i])].push_back(double(i));
  }
  for (const auto& entry : uses) {
    const std::vector<double>& found = loosely[loose_label(entry.first)];
    if (found.size() == 1) classes.try_emplace(entry.first, found[0]);
  }
  return classes;
}

/// None if the labels are the classes' numbers already.
std::vector<std::string> class_names_for(const Network& network, const LabelUses& uses) {
  std::vector<std::string> names;
  bool numbered = true;
  for (const auto& [name, use] : uses) {
    names.push_back(name);
    numbered = numbered && network.fields[labels_field].holds(use.number.value_or(-1));
  }
  if (numbered) return {};
  std::ranges::sort(names, [&](const std::string& a, const std::string& b) {
    const std::optional<double> left = uses.at(a).number;
    const std::optional<double> right = uses.at(b).number;
    return left == right ? naturally_before(a, b) : left < right;
  });
  const auto& [rarest, use] =
      *std::ranges::min_element(uses, {}, [](const auto& entry) { return entry.second.count; });
  require(std::ssize(names) <= network.classes,
          "{}: there are {} different labels, but {} has {} classes: {}. The rarest is {}, which "
          "is here",
          use.first_place, names.size(), network.name, network.classes, some_names(names),
          some_names({rarest}));
  std::map<std::string, std::string> spellings;
  for (const std::string& name : names) {
    const std::string& other = spellings.try_emplace(folded_name(name), name).first->second;
    // With just enough classes they are meant to differ, as the letters "a" and "A" are.
    require(other == name || std::ssize(names) == network.classes,
            "{}: the labels {} differ only in their capitals; spell them alike",
            uses.at(name).first_place, some_names({name, other}));
  }
  return names;
}

}  // namespace

void number_classes(const Network& network, const std::vector<DataPart*>& parts, bool fixed,
                    Dataset& data) {
  LabelUses uses;
  for (const DataPart* part : parts) add_label_uses(*part, uses);
  std::vector<std::string>& names = data.preparation.class_names;
  if (!fixed) {
    const bool too_many = std::ssize(uses) > network.classes;
    names = class_names_for(network, too_many ? without_respellings(uses) : uses);
    require(uses.size() > 1, "{}: every example has the label {}, so there is nothing to learn",
            data.source, some_names({uses.begin()->first}));
    if (!names.empty()) data.notes.push_back("classes, from 0: " + some_names(names));
  }
  const std::map<std::string, double> classes = classes_by_spelling(names, uses);
  for (const auto& [name, use] : uses) {
    require(names.empty() ? network.fields[labels_field].holds(use.number.value_or(-1))
                          : classes.contains(name),
            "{}: the label {} is not one of the model's classes, {}", use.first_place,
            some_names({name}),
            names.empty() ? fmt::format("0 to {}", network.classes - 1) : some_names(names));
  }
  if (names.empty()) return;
  for (DataPart* part : parts) {
    IdxArray& labels = part->split.fields[labels_field];
    std::vector<float> numbers(element_count(labels.shape));
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      numbers[i] = float(classes.at(label_text(*part, labels[i])));
    }
    labels.values = std::move(numbers);
  }
}

}  // namespace lockstep
